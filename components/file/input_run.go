package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// inputRun is the state of a running input.
type inputRun struct {
	run      *components.Run
	progress *progress // nil unless the input is incremental
	settler  settler
	queue    []candidate
	// ahead has the first files of the queue.
	ahead   prefetches
	current *reading
	// screening is a second reading of the current file of a watch, which goes first.
	screening *reading
	// draining has the files that are split to their end, and stay open for their blocks.
	draining sync.Map
	// resume says where the last run stopped in the first file of the queue.
	resume   blockOffset
	nextScan time.Time
	prepared bool
	// lastFolder is that of the last regular file, whose neighbours share its folderTexts.
	lastFolder      string
	lastFolderTexts map[int]string
	// divided has the files that other processes read.
	divided []*reading
}

// A run waits this long for files to settle. An incremental one leaves the rest to the next run.
const (
	incrementalPatience = time.Minute
	patience            = 10 * time.Minute
)

// Open implements [components.Source].
func (in *Input) Open(ctx context.Context, run *components.Run) (err error) {
	in.connect(run)
	in.run, in.queue = run, nil
	in.settler = settler{store: in.store, quiet: in.Settle, awaitsClose: !in.incremental(), log: run.Log}
	if in.incremental() && in.progress == nil {
		in.progress, err = in.openProgress(run)
		if err != nil {
			return err
		}
		in.warnOfMissingFolders()
	}
	if in.Watch {
		return in.resumeWatch()
	}
	files, err := in.scan()
	if err != nil {
		return err
	}
	files, err = in.awaitSettled(ctx, files)
	if err != nil {
		return err
	}
	var size int64
	for _, file := range files {
		size += file.Size
	}
	run.Expect(size, 0)
	return in.enqueue(files)
}

// resumeWatch goes on in the file that the last run was in the middle of, if that is still the same.
func (in *Input) resumeWatch() error {
	last := in.progress.position.Current
	if last == nil {
		return nil
	}
	if same, err := last.File.hasSameContent(in.store); !same {
		return store.UnlessMissing(err)
	}
	in.resume = last.blockOffset
	file, err := examineAgain(in.store, []candidate{last.File})
	return errors.Join(err, in.enqueue(file))
}

// warnOfMissingFolders keeps a mistyped path from looking like a day without files.
func (in *Input) warnOfMissingFolders() {
	for _, g := range in.globs() {
		if _, err := in.store.Stat(g.base); errors.Is(err, fs.ErrNotExist) && !in.AllowEmpty {
			in.run.Log.Warn("the folder to read from does not exist", "folder", shown(g.base))
		}
	}
}

func (in *Input) awaitSettled(ctx context.Context, files []candidate) ([]candidate, error) {
	if in.Settle == 0 && !in.incremental() {
		return files, nil
	}
	limit := in.Settle + patience
	if in.incremental() {
		limit = incrementalPatience
	}
	settled, late, err := in.settler.await(ctx, files, limit)
	for _, file := range late {
		if !in.incremental() {
			return nil, fmt.Errorf("%s is still being written after %s", file.path(), patience)
		}
		in.run.Log.Info("a file has not settled, and is left for the next run", "file", file.path())
	}
	return settled, err
}

// scan lists the files that are still to be read, each once.
func (in *Input) scan() ([]candidate, error) {
	// Taken before the listing: a file that is retired meanwhile may still show in it.
	skip := map[storedPath]bool{}
	if in.progress != nil {
		skip = in.progress.taken()
	}
	var files []candidate
	for _, path := range in.Path {
		found, err := in.list(string(path))
		if err != nil {
			return nil, err
		}
		for _, file := range found {
			if in.incremental() && !file.regular {
				return nil, fmt.Errorf("%s is not a regular file, which only_new, move_to and watch need", file.path())
			}
			if !skip[file.Path] {
				skip[file.Path], files = true, append(files, file)
			}
		}
	}
	if in.remembers() {
		unread, err := in.progress.list.unread(files)
		return unread, errors.Join(err, in.refuseRecount(unread))
	}
	return files, nil
}

func (in *Input) list(path string) ([]candidate, error) {
	if path == standard {
		return []candidate{{Path: standard}}, nil
	}
	g := in.parseGlob(path)
	files, err := g.list(in.store)
	switch {
	case err != nil || len(files) > 0 || in.mayBeMissing:
		return files, err
	case g.literal:
		return nil, fmt.Errorf("%s: no such file; if it may be missing, set allow_empty: true", shown(path))
	}
	return nil, fmt.Errorf("%w; if there may be none, set allow_empty: true", g.errNoMatch())
}

func (in *Input) enqueue(files []candidate) error {
	in.queue = files
	if in.progress == nil {
		return nil
	}
	return in.progress.take(files)
}

// openNext makes the next file current. It may return without one, and is then called again.
func (in *Input) openNext(ctx context.Context) error {
	if len(in.queue) == 0 {
		if in.Watch {
			return in.lookAgain(ctx)
		}
		return io.EOF
	}
	var file *reading
	if ahead := in.ahead.files; len(ahead) > 0 {
		file, in.ahead.files = ahead[0], ahead[1:]
		file.prefetch.stop()
	} else {
		file = newReading(in, in.queue[0])
	}
	file.skip, file.Good = in.resume, in.resume != blockOffset{}
	in.current, in.queue, in.resume = file, in.queue[1:], blockOffset{}
	if !in.incremental() {
		return nil
	}
	var err error
	file.Hash, err = file.hashContent(in.store)
	if store.UnlessMissing(err) != nil && !errors.Is(err, fs.ErrPermission) { // which opening the file reports
		return err
	}
	switch {
	case !file.unchanged(in.store):
		in.closeCurrent()
		in.leaveForLater(file)
	case in.Watch && file.skip == blockOffset{}:
		in.screening = newReading(in, file.candidate)
	}
	return nil
}

func (in *Input) closeCurrent() {
	for _, file := range []*reading{in.current, in.screening} {
		if file != nil {
			file.close()
		}
	}
	in.current, in.screening = nil, nil
}

func (in *Input) leaveForLater(file *reading) {
	in.run.Log.Info("a file has changed or gone since it was listed, and is left for later", "file", file.path())
	in.progress.putBack(file.candidate)
}

func (in *Input) lookAgain(ctx context.Context) error {
	if err := sleep(ctx, time.Until(in.nextScan)); err != nil {
		return err
	}
	files, err := in.scan()
	if err != nil {
		return err
	}
	now := time.Now()
	in.nextScan = now.Add(in.Poll)
	files, _, _ = in.settler.split(files, now)
	return in.enqueue(files)
}

// Prepare implements [components.Publisher].
func (in *Input) Prepare(context.Context, *components.Output) error {
	in.prepared = true
	if in.progress == nil || in.Watch {
		return nil
	}
	// The last row of a file that has grown since may have been cut. A file that was replaced is simply a new one.
	for _, file := range in.progress.finished() {
		if now, err := examine(in.store, file.path()); err == nil && now.inode == file.inode && now.Size > file.Size {
			return newReading(in, file).explain(store.ErrChanged)
		}
	}
	return nil
}

// Publish implements [components.Publisher].
func (in *Input) Publish(context.Context) error {
	if in.progress == nil || in.Watch {
		return nil
	}
	return in.progress.retire(len(in.progress.finished()))
}

// Save implements [components.Saver].
func (in *Input) Save() ([]byte, error) {
	if in.progress == nil {
		return nil, nil
	}
	// Beside a stream there are checkpoints throughout, but without a watch the files count only at the end.
	return in.progress.save(in.Watch || in.prepared)
}

// Close implements [components.Source].
func (in *Input) Close(context.Context) error {
	in.closeCurrent()
	for _, file := range in.ahead.files {
		file.close()
	}
	in.ahead.files = nil
	for file := range in.draining.Range {
		file.(*reading).close()
	}
	in.draining.Clear()
	if in.server != nil && in.server.Store != nil {
		return in.server.Close()
	}
	return nil
}
