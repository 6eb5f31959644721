"""The file that a result keeps time with, and takes its sound, subtitles, chapters and tags from."""

from dataclasses import dataclass
from fractions import Fraction

from .decode import VideoFile
from .limits import PathLike
from .video import Video


@dataclass(frozen=True)
class Original:
    path: PathLike
    origin: Fraction
    """When the first picture comes, in seconds on the file's clock."""
    slow: Fraction = Fraction(1)
    """How many times as long each moment lasts in the result."""
    mute: bool = False
    seconds: Fraction | None = None
    """About how long the result lasts. Chapters are written before that is known."""

    def time(self, seconds: Fraction) -> Fraction:
        """From the file's clock to the result's."""
        return (seconds - self.origin) * self.slow


def original_of(
    video: Video | None, slow: Fraction = Fraction(1), mute: bool = False, seconds: Fraction | None = None
) -> Original | None:
    """For a result that begins with the video's first frame."""
    return Original(video.path, video.start, slow, mute, seconds) if isinstance(video, VideoFile) else None
