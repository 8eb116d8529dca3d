"""The ids of the last few thousand messages."""

IDS_REMEMBERED = 4096


class RecentIds:
    def __init__(self) -> None:
        self.ids: dict[str, None] = {}

    def add(self, msg_id: str) -> None:
        self.ids[msg_id] = None
        if len(self.ids) > 2 * IDS_REMEMBERED:
            self.ids = dict.fromkeys(list(self.ids)[-IDS_REMEMBERED:])

    def discard(self, msg_id: str) -> None:
        self.ids.pop(msg_id, None)
