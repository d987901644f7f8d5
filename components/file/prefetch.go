package file

import (
	"bytes"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/internal/store"
)

// A compressed file can be unpacked only from its start, and rows keep their order. So that
// the other cores can help, the next few files are prefetched while the current one is read. So are small files on a server.

const (
	mostPrefetches = 8
	// A prefetch holds this much in memory, and moves it to a file when it goes on.
	prefetchMemory = 1 << 20
	prefetchDisk   = 256 << 20
	// prefetchStep is about a block, so that each keeps pace with the current file.
	prefetchStep = 512 << 10
)

// prefetches has the queued files that are being unpacked.
type prefetches struct {
	files []*reading
	// busy and idle are moving sums of the time in Read, and of that between its calls.
	busy, idle time.Duration
	lastRead   time.Time
}

// unpackAhead is called whenever the queue has moved.
func (in *Input) unpackAhead() {
	depth := min(in.run.Executors, mostPrefetches)
	if in.server != nil {
		depth = remotePrefetches
	} else if depth == 1 {
		return
	}
	for _, file := range in.queue[len(in.ahead.files):min(len(in.queue), depth)] {
		if !in.isWorthPrefetching(file) {
			return
		}
		r := newReading(in, file)
		r.prefetch = newPrefetch(r)
		in.ahead.files = append(in.ahead.files, r)
	}
}

func (in *Input) isWorthPrefetching(file candidate) bool {
	format, err := in.formatOf(file.path())
	switch {
	case err != nil || !file.regular:
		return false
	case in.server != nil:
		return file.Size <= remoteSmallSize
	}
	return format.wrapped
}

// pace lets the prefetches go beyond their memory only while reading holds the job up.
// Otherwise the way through the disk would cost time and gain none.
func (h *prefetches) pace(began time.Time) {
	now := time.Now()
	h.busy, h.idle = h.busy*7/8+now.Sub(began), h.idle*7/8+min(began.Sub(h.lastRead), 10*time.Millisecond)
	h.lastRead = now
	if h.idle > h.busy/2 {
		return
	}
	for _, r := range h.files {
		select {
		case r.prefetch.turns <- struct{}{}:
		default:
		}
	}
}

// prefetch unpacks the start of a file on a goroutine of its own, which owns the fields until stop returns.
type prefetch struct {
	turns chan struct{}
	stop  func()

	// The content is what was spilled, then the buffer, and then the rest or else err.
	spill   *os.File
	spilled int64
	buffer  *bytes.Buffer
	rest    io.Reader
	err     error
}

var prefetchBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newPrefetch(r *reading) *prefetch {
	h := &prefetch{turns: make(chan struct{}, 2), buffer: prefetchBuffers.Get().(*bytes.Buffer)}
	stopped, done := make(chan struct{}), make(chan struct{})
	h.stop = sync.OnceFunc(func() {
		close(stopped)
		<-done
	})
	r.closeLater(h)
	go func() {
		defer close(done)
		h.rest, h.err = r.content()
		if h.err == nil && r.format.traits.RandomAccess {
			return // opening it has fetched it
		}
		for h.err == nil && h.mayGoOn(stopped) && (h.buffer.Len() < prefetchMemory || h.makeRoom(r.in.run)) {
			_, h.err = io.CopyN(h.buffer, h.rest, prefetchStep)
		}
	}()
	return h
}

func (h *prefetch) mayGoOn(stopped <-chan struct{}) bool {
	if h.spill != nil || h.buffer.Len() >= prefetchMemory {
		select {
		case <-h.turns:
		case <-stopped:
		}
	}
	select {
	case <-stopped:
		return false
	default:
		return true
	}
}

// makeRoom reports no fault: without room, the file is merely unpacked in its turn.
func (h *prefetch) makeRoom(run *components.Run) bool {
	if h.spill == nil {
		dir, err := run.Dir()
		if err != nil {
			return false
		}
		h.spill, err = spill.Create(dir)
		if err != nil {
			return false
		}
	}
	if h.spilled >= prefetchDisk || !store.HasRoom(h.spill, mostPrefetches*prefetchDisk) {
		return false
	}
	n, err := h.buffer.WriteTo(h.spill)
	h.spilled += n
	return err == nil
}

// content must follow stop. It returns the whole of the file's content.
func (h *prefetch) content() (io.Reader, error) {
	if h.err != nil {
		h.rest = failedReader{h.err}
	}
	return io.MultiReader(io.NewSectionReader(h.spill, 0, h.spilled), h.buffer, h.rest), nil
}

// Close must follow stop.
func (h *prefetch) Close() error {
	h.buffer.Reset()
	prefetchBuffers.Put(h.buffer)
	if h.spill == nil {
		return nil
	}
	return h.spill.Close()
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }
