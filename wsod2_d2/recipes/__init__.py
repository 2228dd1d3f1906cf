"""Each recipe's list of stages, and the stages that recipes share."""
