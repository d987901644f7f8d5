package s3

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/minio/minio-go/v7"

	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

// object reads the version that was there when it was opened, since each request names its ETag.
type object struct {
	objects *objects
	path    string
	info    minio.ObjectInfo

	// Reads that follow each other from the start take the ranges that are fetched ahead, from next up to asked.
	// Any other read asks for just its range. None keeps a pooled connection between calls.
	mu          sync.Mutex
	next, asked int64
	ahead       []*fetch
	spare       []byte
}

// fetch is a range on its way. Its other fields may be read once done is closed.
type fetch struct {
	cancel          context.CancelFunc
	done            chan struct{}
	content, unread []byte
	err             error
}

const largestRange, mostRangesAhead = 4 << 20, 4

func (o *object) Stat() (store.Info, error) { return infoOf(o.info), nil }
func (o *object) HasWriter() bool           { return false }

func (o *object) Close() error {
	o.restart(0)
	return nil
}

// restart drops what was fetched ahead.
func (o *object) restart(next int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, f := range o.ahead {
		f.cancel()
		<-f.done
	}
	o.next, o.asked, o.ahead = next, next, nil
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	wanted := p[:max(0, min(int64(len(p)), o.info.Size-offset))]
	if len(wanted) > 0 {
		if err := o.read(wanted, offset); err != nil {
			return 0, err
		}
	}
	if len(wanted) < len(p) {
		return len(wanted), io.EOF
	}
	return len(p), nil
}

func (o *object) read(p []byte, offset int64) error {
	if offset == 0 {
		o.restart(int64(len(p)))
	}
	o.mu.Lock()
	if offset == o.next {
		defer o.mu.Unlock()
		return o.readOn(p)
	}
	o.mu.Unlock()
	return o.readRange(o.objects.open, p, offset)
}

func (o *object) readOn(p []byte) error {
	for len(p) > 0 {
		// The longer the reading has gone on, the surer it is to go further.
		for o.asked < min(o.info.Size, 3*o.next+int64(len(p))) && len(o.ahead) < mostRangesAhead {
			o.fetchAhead(min(max(o.next, int64(len(p))), largestRange, o.info.Size-o.asked))
		}
		first := o.ahead[0]
		<-first.done
		if first.err != nil {
			return first.err
		}
		n := copy(p, first.unread)
		p, first.unread, o.next = p[n:], first.unread[n:], o.next+int64(n)
		if len(first.unread) == 0 {
			o.spare, o.ahead = first.content, slices.Delete(o.ahead, 0, 1)
		}
	}
	return nil
}

func (o *object) fetchAhead(size int64) {
	ctx, cancel := context.WithCancel(o.objects.open)
	content, start := slices.Grow(o.spare[:0], int(size))[:size], o.asked
	f := &fetch{cancel: cancel, done: make(chan struct{}), content: content, unread: content}
	o.spare, o.asked, o.ahead = nil, start+size, append(o.ahead, f)
	go func() {
		defer close(f.done)
		defer cancel()
		f.err = o.readRange(ctx, content, start)
	}()
}

func (o *object) readRange(ctx context.Context, p []byte, offset int64) error {
	return o.objects.doUntil(ctx, func(ctx context.Context, client *minio.Core) error {
		body, err := o.get(ctx, client, offset, offset+int64(len(p)))
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.ReadFull(body, p)
		return err
	})
}

func (o *object) get(ctx context.Context, client *minio.Core, start, end int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(start, end-1); err != nil {
		return nil, err
	}
	if err := options.SetMatchETag(o.info.ETag); err != nil {
		return nil, err
	}
	bucket, key := remote.Split(o.path)
	body, sent, _, err := client.GetObject(ctx, bucket, key, options)
	if err == nil && (sent.ETag != o.info.ETag || sent.Size != end-start) { // not every store honours the condition
		body.Close()
		return nil, store.ErrChanged
	}
	return body, err
}
