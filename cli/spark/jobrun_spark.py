"""Runs jobrun jobs on Spark. `jobrun spark --module` prints this file.

In a PySpark program:

    from jobrun_spark import Job

    job = Job("orders.yaml", {"min_qty": 100})
    priced = job.transform(orders, "priced")                 # a DataFrame step
    orders.writeStream.foreachBatch(job.write).start()       # a streaming sink

This module only moves bytes between Spark and jobrun processes, which plan the work and handle
the rows. Run as a script, it is the application that `jobrun spark` submits.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING

from pyspark import SparkContext, SparkFiles, TaskContext

if TYPE_CHECKING:
    from pyarrow import RecordBatch, Schema
    from pyspark.sql import DataFrame

__all__ = ["Job", "JobError"]

# A frame is a tag, a length and that many bytes.
_HEADER, _HEADER_SIZE = ">II", 8
_ROWS, _CONFIRMED, _FAILED, _END = 0, 1, 2, 0xFFFFFFFF
_Frame = tuple[int, bytes]


class JobError(RuntimeError):
    """A job was refused, or has failed."""


class _Worker:
    """A jobrun process on a Spark worker, which ends with its input."""

    def __init__(self, binary: str, *args: str) -> None:
        context = TaskContext.get()
        cpus = context.cpus() if context else 1
        # One more thread reads and writes. Spark deletes its own folder, whatever becomes of us.
        env = os.environ | {"GOMAXPROCS": str(cpus + 1), "TMPDIR": SparkFiles.getRootDirectory()}
        command = [SparkFiles.get(binary), "spark-worker", *args, f"--executors={cpus}"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        assert self.process.stdin
        assert self.process.stdout
        self._stdin: IO[bytes] = self.process.stdin
        self._stdout: IO[bytes] = self.process.stdout

    def send(self, tag: int, content: bytes) -> None:
        with suppress(BrokenPipeError):  # what the process said last, or its exit code, tells why
            self._stdin.write(struct.pack(_HEADER, tag, len(content)))
            self._stdin.write(content)
            self._stdin.flush()

    def frames(self) -> Iterator[_Frame]:
        while len(header := self._stdout.read(_HEADER_SIZE)) == _HEADER_SIZE:
            tag, size = struct.unpack(_HEADER, header)
            if len(content := self._stdout.read(size)) < size:
                return
            yield tag, content

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._stdin.close()
        self._stdout.close()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _run_task(
    staging: str, manifest: bytes, tasks: range, index: int, pieces: Iterable[_Frame]
) -> Iterator[_Frame]:
    """Runs one task. A piece's tag is the task that gets it; those of later rounds pass by."""
    worker = _Worker("jobrun", "task", staging, str(tasks[index]))
    try:
        if manifest:
            worker.send(_ROWS, manifest)
        for task, piece in pieces:
            if task in tasks:
                worker.send(task, piece)
            else:
                yield task, piece
        worker.send(_END, b"")
        yield from worker.frames()
        if code := worker.process.wait():
            raise JobError(f"task {tasks[index]} ended with code {code}; see the executor's stderr")
    finally:
        worker.close()


def _main(folder: str, staging: str, *rounds: str) -> None:
    manifest = b""
    if staging != folder:  # the workers need the job's key to reach the bucket
        with open(os.path.join(folder, "manifest"), "rb") as file:
            manifest = file.read()
    with SparkContext() as spark:
        spark.addFile(os.path.join(folder, "jobrun"))
        tasks = range(int(rounds[0]))
        none: list[_Frame] = []
        pieces = spark.parallelize(none, len(tasks))
        pieces = pieces.mapPartitionsWithIndex(partial(_run_task, staging, manifest, tasks))
        for size in rounds[1:]:
            tasks = range(tasks.stop, tasks.stop + int(size))
            pieces = pieces.partitionBy(len(tasks), (-tasks.start).__add__)
            pieces = pieces.mapPartitionsWithIndex(partial(_run_task, staging, manifest, tasks))
        try:
            pieces.count()
        except Exception as error:
            # Spark's message holds a stack trace, whose Python part ends with the cause.
            lines = re.findall(r"^(?:: |[\w.]*Error: )(.*)", str(error), re.MULTILINE)
            print("jobrun:", *lines[-1:], file=sys.stderr)
            raise


# The processes that this Python worker keeps from one task to the next, the last used at the end.
_kept: dict[bytes, _Worker] = {}
_MOST_KEPT = 8


def _exchange(binary: str, service: bytes, batch: RecordBatch) -> list[RecordBatch]:
    """Returns the rows that the job makes of a batch, once it has confirmed all of them."""
    import pyarrow as pa  # noqa: PLC0415 - `jobrun spark` does without it

    worker = _kept.pop(service, None)
    if worker is None or worker.process.poll() is not None:
        worker = _Worker(binary, "serve")
        worker.send(_ROWS, service)
    try:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        worker.send(_ROWS, stream.getvalue())
        rows: list[RecordBatch] = []
        for tag, content in worker.frames():
            if tag == _FAILED:
                raise JobError(content.decode(errors="replace"))
            if tag == _CONFIRMED:
                _kept[service] = worker
                if len(_kept) > _MOST_KEPT:
                    _kept.pop(next(iter(_kept))).close()
                return rows
            rows.extend(pa.ipc.open_stream(content))
        raise JobError(f"jobrun ended with code {worker.process.wait()}")
    finally:
        if service not in _kept:
            worker.close()


def _serve(binary: str, service: bytes, batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
    for batch in batches:
        yield from _exchange(binary, service, batch)


class Job:
    """A job file whose input is replaced by a DataFrame with the same columns.

    Make it before a streaming query starts. `params` are the values that --set would give, where
    None keeps the default. `jobrun` is the program, which is sent to the workers. A reject that
    nothing reads fails its task, unless `skip_rejects` is set.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        params: Mapping[str, object] | None = None,
        *,
        jobrun: str = "jobrun",
        skip_rejects: bool = False,
    ) -> None:
        """Sends the program and this module to the workers of the active session."""
        from pyspark.sql import SparkSession  # noqa: PLC0415 - `jobrun spark` does without it

        program = shutil.which(jobrun)
        if program is None:
            raise JobError(f"{jobrun} is not on the PATH; pass its path as jobrun=")
        self._program = os.path.abspath(program)
        self._request = {
            "job": os.fspath(path),
            "params": {name: str(v) for name, v in (params or {}).items() if v is not None},
            "skip_rejects": skip_rejects,
        }
        self._services: dict[str, tuple[bytes, Schema]] = {}
        spark = SparkSession.active().sparkContext
        # Spark tells files by name alone, and two programs may have the same.
        self._binary = "jobrun-" + hashlib.sha256(os.fsencode(self._program)).hexdigest()[:8]
        if not any(name.endswith(self._binary) for name in spark.listFiles):
            folder = tempfile.mkdtemp(dir=SparkFiles.getRootDirectory())
            spark.addFile(shutil.copy(self._program, os.path.join(folder, self._binary)))
            if os.path.isfile(__file__):  # or else it came in an archive, by --py-files
                spark.addPyFile(__file__)

    def transform(self, rows: DataFrame, port: str) -> DataFrame:
        """Returns what the job makes of the rows at a port, such as "priced" or "checked.reject".

        The job's outputs are not written.
        """
        from pyspark.sql.pandas.types import from_arrow_schema  # noqa: PLC0415 - as above

        service, columns = self._service(port)
        types = from_arrow_schema(columns, prefer_timestamp_ntz=True)
        return rows.mapInArrow(partial(_serve, self._binary, service), types)

    def write(self, rows: DataFrame, batch_id: int | None = None) -> None:
        """Writes the rows to the job's outputs, and returns once all have confirmed them.

        It takes, and ignores, the `batch_id` that foreachBatch passes.
        """
        service, _ = self._service("")
        rows.mapInArrow(partial(_serve, self._binary, service), "none int").collect()

    def _service(self, port: str) -> tuple[bytes, Schema]:
        import pyarrow as pa  # noqa: PLC0415 - as above

        if port not in self._services:
            # Parameters may be secret, so they are not on the command line.
            done = subprocess.run(
                [self._program, "spark-worker", "describe"],
                input=json.dumps(self._request | {"output": port}).encode(),
                capture_output=True,
                check=False,
            )
            if done.returncode:
                raise JobError(done.stderr.decode(errors="replace").strip())
            answer = {key: base64.b64decode(text) for key, text in json.loads(done.stdout).items()}
            self._services[port] = answer["service"], pa.ipc.open_stream(answer["columns"]).schema
        return self._services[port]


if __name__ == "__main__":
    _main(*sys.argv[1:])
