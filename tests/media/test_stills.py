import numpy as np
import pytest
from PIL import ExifTags, Image

from frameloom.media.reader import Unusable, open_strip, open_video, read_image
from support.footage import colour_error, encode, number_of, numbered, save_frames

T = Image.Transpose
# How a picture is stored, for each EXIF orientation.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def numbers(path):
    with open_video(path) as video:
        return [number_of(frame) for _, frame in video.frames()]


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tiff"])
def test_exif_orientation(tmp_path, ending):
    for orientation, turn in STORED.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(numbered(1, first=11)[0]).transpose(turn).save(path := tmp_path / f"a.{ending}", exif=exif)
        picture = read_image(path)
        assert (picture.shape, number_of(picture)) == ((96, 128, 3), 11), orientation
        assert colour_error(picture) < 6


@pytest.mark.parametrize(
    ("mode", "ending"), [("RGBA", "png"), ("P", "png"), ("CMYK", "jpg"), ("RGB", "bmp"), ("P", "gif")]
)
def test_modes(tmp_path, mode, ending):
    Image.fromarray(numbered(1)[0]).convert(mode, palette=Image.Palette.ADAPTIVE).save(path := tmp_path / f"a.{ending}")
    assert colour_error(read_image(path)) < 4


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "grey.png")
    assert (read_image(tmp_path / "grey.png") == 100).all()
    assert colour_error(read_image(encode(tmp_path / "rgb.png", numbered(1), "-pix_fmt rgb48be -update 1"))) <= 1


def test_a_colour_profile_is_applied(tmp_path):
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.fromarray(numbered(1)[0, ..., ::-1]).save(tmp_path / "a.png", icc_profile=renamed)
    assert colour_error(read_image(tmp_path / "a.png")) <= 2


def test_a_picture_keeps_its_exact_pixels_and_fits_as_asked(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (31, 51, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "really_png.jpg", "PNG")
    assert (read_image(path) == noise).all()
    assert (read_image(path, (31, 31)) == noise[:, 10:41]).all()
    assert read_image(path, (8, 20), "stretch").shape == (20, 8, 3)


def test_a_folder_is_read_in_numeric_order_without_its_clutter(tmp_path):
    save_frames(tmp_path, numbered(12), "Shot2_{}.PNG", first=95)
    save_frames(tmp_path, numbered(1, first=200), "cover.png")
    (tmp_path / "._Shot2_95.PNG").write_bytes(b"\0\5")
    assert numbers(tmp_path) == list(range(12))


@pytest.mark.parametrize(("ending", "pixels"), [("exr", "gbrpf32le"), ("dpx", "gbrp10le")])
def test_frames_in_an_unsupported_format_are_named(tmp_path, ending, pixels):
    encode(tmp_path / f"%d.{ending}", numbered(2), f"-pix_fmt {pixels}")
    with pytest.raises(Unusable, match=f"{ending.upper()} pictures are not supported"):
        numbers(tmp_path)
    assert numbers(save_frames(tmp_path, numbered(2))) == [0, 1]


def test_two_runs_in_one_folder_are_ambiguous(tmp_path):
    save_frames(tmp_path, numbered(2), "left{}.png")
    save_frames(tmp_path, numbered(2), "mask{}.png")
    with pytest.raises(Unusable, match="left#, mask#"):
        numbers(tmp_path)


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_a_cut_frame_is_named(tmp_path, ending):
    save_frames(tmp_path, numbered(3), "{}." + ending)
    data = (path := tmp_path / f"2.{ending}").read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(Unusable, match=rf"truncated.*frame 2\.{ending}"):
        numbers(tmp_path)


def test_strips(tmp_path):
    Image.fromarray(np.hstack(numbered(6, 64, 64))).convert("RGBA").save(tmp_path / "a.jpg", "PNG")
    assert [number_of(frame) for _, frame in open_strip(tmp_path / "a.jpg").frames()] == list(range(6))
    with pytest.raises(Unusable, match="not a frame strip"):
        open_strip(save_frames(tmp_path, numbered(1)) / "1.png")
