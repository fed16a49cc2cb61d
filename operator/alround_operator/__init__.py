"""Runs ALRounds as KubeRay RayJobs. It has no numerical code and no storage credentials."""
