"""LeRobot's names for a dataset's features, and for the values in them."""

ACTION = "action"
STATE = "observation.state"
IMAGES = "observation.images."  # then the camera's name


def flat_names(names: object) -> tuple[str, ...]:
    """LeRobot writes names as a list, as lists by group (`motors`), or as a map from name to position."""
    if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
        names = sorted(names, key=names.__getitem__)
    elif isinstance(names, dict):
        names = [name for group in names.values() for name in flat_names(group)]
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return ()
    return tuple(names) if len(set(names)) == len(names) else ()
