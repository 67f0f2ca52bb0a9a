"""Each group of runs gets a colour of its own, for a light page and for a dark one."""

import colorsys

# These follow Okabe and Ito's, which colour-blind readers can tell apart.
_LIGHT = ("#0072b2", "#d55e00", "#009e73", "#b8578d", "#b88000", "#3d9bd1", "#6f55c4", "#59606b")
_DARK = ("#5cb8f0", "#ff9047", "#3ec9a0", "#e59ac4", "#f0d442", "#a6dcfa", "#ad9af5", "#b6bdc9")
_GOLDEN_TURN = 0.381966


def palette(count: int, dark: bool) -> list[str]:
    """After the first eight, each hue is a golden angle from the last, at one of three lightnesses."""
    colours = list(_DARK if dark else _LIGHT)
    for index in range(count - len(colours)):
        lightness = (0.55, 0.75, 0.65)[index % 3] - (0.27 if not dark else 0)
        channels = colorsys.hls_to_rgb((0.98 + index * _GOLDEN_TURN) % 1, lightness, 0.7)
        colours.append("#" + bytes(round(255 * channel) for channel in channels).hex())
    return colours
