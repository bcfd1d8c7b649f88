"""VLAs on a GPU: our node beside LeRobot's server. See docs/fast-path.md."""
