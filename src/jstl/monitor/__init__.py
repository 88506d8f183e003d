"""Ways to watch a fit and look at its model: progress, TensorBoard and pictures."""

from jstl.monitor.pictures import filter_image
from jstl.monitor.plots import plot_filters, plot_losses, plot_reconstructions
from jstl.monitor.progress import Progress
from jstl.monitor.tensorboard import TensorBoard

__all__ = [
    "Progress",
    "TensorBoard",
    "filter_image",
    "plot_filters",
    "plot_losses",
    "plot_reconstructions",
]
