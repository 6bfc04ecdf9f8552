"""The parts of the life cycle. Each adds steps to a plan, and does no I/O."""
