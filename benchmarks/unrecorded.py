"""`ganymede`, with nothing recorded for Restore. It is what the cost of recording is measured against."""

from ganymede.actors.kernel.relay.recorder import Recorder
from ganymede.cli import main

Recorder.note_sent = lambda recorder, request: None
main()
