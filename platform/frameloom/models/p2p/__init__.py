"""Point-to-Point Video Generation (Wang et al., ICCV 2019): a clip that leaves one frame and arrives at another."""
