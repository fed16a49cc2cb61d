"""Terminal output, the HTML report and Kubernetes status updates."""
