"""A group's metrics, alerts and the progress curve. A failure here never withholds a reward."""
