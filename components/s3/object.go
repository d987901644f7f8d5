package s3

import (
	"context"
	"io"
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

	// Reads that follow each other from the start share one request, whose answer is rest. Any other read asks for just its range.
	mu   sync.Mutex
	next int64
	rest io.ReadCloser
}

func (o *object) Stat() (store.Info, error) { return infoOf(o.info), nil }
func (o *object) HasWriter() bool           { return false }

func (o *object) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dropRest()
	return nil
}

func (o *object) dropRest() {
	if o.rest != nil {
		o.rest.Close()
		o.rest = nil
	}
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	wanted := p[:max(0, min(int64(len(p)), o.info.Size-offset))]
	if len(wanted) > 0 {
		err := o.objects.do(func(ctx context.Context, client *minio.Core) error { return o.read(ctx, client, wanted, offset) })
		if err != nil {
			return 0, err
		}
	}
	if len(wanted) < len(p) {
		return len(wanted), io.EOF
	}
	return len(p), nil
}

func (o *object) read(ctx context.Context, client *minio.Core, p []byte, offset int64) (err error) {
	end := offset + int64(len(p))
	o.mu.Lock()
	if offset > 0 && offset == o.next {
		defer o.mu.Unlock()
		return o.readOn(ctx, client, p)
	}
	if offset == 0 {
		o.dropRest()
		o.next = end
	}
	o.mu.Unlock()
	body, err := o.get(ctx, client, offset, end)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.ReadFull(body, p)
	return err
}

func (o *object) readOn(ctx context.Context, client *minio.Core, p []byte) (err error) {
	if o.rest == nil {
		o.rest, err = o.get(ctx, client, o.next, o.info.Size)
	}
	if err == nil {
		_, err = io.ReadFull(o.rest, p)
	}
	if err != nil {
		o.dropRest()
		return err
	}
	o.next += int64(len(p))
	return nil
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
