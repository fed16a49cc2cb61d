"""One controller per custom resource kind. Controllers do not import each other."""
