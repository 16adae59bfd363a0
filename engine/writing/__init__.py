"""From converted pixels to a derived CT image: its plan, labels, pixel range and bytes."""
