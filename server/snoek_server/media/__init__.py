"""Text and image files in front of a model, prepared as the files beside it say."""
