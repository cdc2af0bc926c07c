"""The progress bar of a long computation."""

lazy from tqdm import tqdm


def create_progress_bar(total: float, unit: str) -> tqdm:
    """Create a progress bar that is displayed only after two seconds."""
    return tqdm(total=total, unit=unit, unit_scale=True, delay=2, leave=False)
