"""Active learning for object detection in aerial and satellite imagery."""
