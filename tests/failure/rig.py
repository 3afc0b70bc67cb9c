"""Counts the chunks of pixels that a process reads, and makes it stall at a chosen one.

Run as a script, this is the command line with the rig in place, in its workers too. The
environment variable RIG names the rig's folder.
"""

import os
import threading
from collections import Counter
from pathlib import Path

from bigsubspace.storage.arrays import ShardedArray

READ_CHUNKS = ShardedArray.read_chunks


class Rig:
    """Its state is in files, so that every process of a job shares it."""

    def __init__(self, folder):
        self.log, self.limit, self.stalled = (Path(folder) / x for x in ("log", "limit", "stalled"))
        self.log.touch()

    def install(self):
        def read_chunks(array, chunks, out):
            if array.name == "images":
                self.note(chunks)
            READ_CHUNKS(array, chunks, out)

        ShardedArray.read_chunks = read_chunks

    @staticmethod
    def remove():
        ShardedArray.read_chunks = READ_CHUNKS

    def note(self, chunks):
        if self.limit.exists() and len(self.reads()) >= int(self.limit.read_text()):
            self.stalled.touch()
            threading.Event().wait()
        with self.log.open("a") as log:
            log.write("".join(f"{os.getpid()} {chunk}\n" for chunk in chunks))

    def stall_after(self, reads):
        self.limit.write_text(str(reads))

    def reads(self):
        """The process and the chunk of each read."""
        return [tuple(map(int, line.split())) for line in self.log.read_text().splitlines()]

    def reset(self):
        """How often each chunk was read since the last reset."""
        counts = Counter(chunk for _, chunk in self.reads())
        self.log.write_text("")
        self.limit.unlink(missing_ok=True)
        self.stalled.unlink(missing_ok=True)
        return counts


if __name__ in ("__main__", "__mp_main__"):
    Rig(os.environ["RIG"]).install()

if __name__ == "__main__":
    from bigsubspace.__main__ import run

    run()
