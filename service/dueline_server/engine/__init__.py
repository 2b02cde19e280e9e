"""What runs by itself: the writer, the dispatcher, the ticker and the upkeep loops."""
