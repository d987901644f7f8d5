package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// objects is a [remote.Store]. A folder is a prefix that some object has.
type objects struct {
	remote.Retries
	// open ends with Close.
	open  context.Context
	close context.CancelFunc
	// run has the pool. Without one, requests go over own.
	run *components.Run
	own conn
	// fault says why there is no client.
	client *minio.Core
	fault  error
}

// largestRequest is the most that S3 writes or copies in one step.
const largestRequest = 5 << 30

func (s *objects) Close() error {
	s.close()
	return s.own.Close()
}

type request func(ctx context.Context, client *minio.Core) error

// do makes a request, and again after a passing fault.
func (s *objects) do(send request) error { return s.doUntil(s.open, send) }

func (s *objects) doUntil(ctx context.Context, send request) error {
	if s.fault != nil {
		return s.fault
	}
	return s.Retry(ctx, func() error {
		if s.run == nil {
			return classify(send(ctx, s.client))
		}
		pooled, release, err := s.run.Hold(ctx, false)
		if err != nil {
			return err
		}
		err = classify(send(context.WithValue(ctx, borrowed{}, pooled), s.client))
		if components.IsPassing(err) {
			release(err)
		} else {
			release(nil)
		}
		return err
	})
}

func classify(err error) error {
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	_, lost := errors.AsType[net.Error](err)
	switch {
	case !answered && (lost || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)):
		return cmp.Or(tlsconf.Refusal(err), components.Passing(err))
	case !answered:
		return err
	case answer.Code == minio.NoSuchKey, answer.Code == minio.NoSuchUpload:
		return fs.ErrNotExist
	case answer.StatusCode == http.StatusPreconditionFailed:
		return store.ErrChanged
	}
	err = fmt.Errorf("the store answered %s: %w", answer.Code, err)
	switch answer.StatusCode {
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		http.StatusTooManyRequests:
		return components.Passing(err)
	}
	// These come with the statuses 400, 200 and 409.
	if slices.Contains([]string{"RequestTimeout", "InternalError", "ConditionalRequestConflict"}, answer.Code) {
		return components.Passing(err)
	}
	return err
}

// infoOf puts a hash of the ETag in place of the fractions of a second, which only a listing has.
// So two versions within one second differ too.
func infoOf(object minio.ObjectInfo) store.Info {
	written := time.Unix(object.LastModified.Unix(), int64(xxh3.HashString(object.ETag)%uint64(time.Second))).UnixNano()
	return store.Info{Stamp: store.Stamp{Size: object.Size, Modified: written}}
}

func prefixOf(folder string) (bucket, prefix string) {
	bucket, key := remote.Split(folder)
	return bucket, strings.TrimPrefix(key+"/", "/")
}

func (s *objects) List(folder, pattern string) (files []store.Entry, err error) {
	bucket, prefix := prefixOf(folder)
	options := minio.ListObjectsOptions{
		Prefix:    prefix + pattern[:strings.IndexAny(pattern+"*", `*?[{\`)],
		Recursive: strings.Contains(pattern, "/") || strings.Contains(pattern, "**"),
	}
	err = s.do(func(ctx context.Context, client *minio.Core) error {
		files = nil
		for object := range client.ListObjectsIter(ctx, bucket, options) {
			if object.Err != nil {
				return object.Err
			}
			name := strings.TrimPrefix(object.Key, prefix)
			if strings.HasSuffix(object.Key, "/") || !remote.Matches(pattern, name) {
				continue
			}
			if !fs.ValidPath(name) {
				return fmt.Errorf("the key %q has an empty part or one of dots, so it cannot be read as a path; rename it", object.Key)
			}
			files = append(files, store.Entry{Name: name, Info: infoOf(object)})
		}
		return nil
	})
	slices.SortFunc(files, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
	return files, err
}

func (s *objects) head(path string) (object minio.ObjectInfo, err error) {
	bucket, key := remote.Split(path)
	if key == "" {
		return object, fs.ErrNotExist
	}
	err = s.do(func(ctx context.Context, client *minio.Core) error {
		object, err = client.StatObject(ctx, bucket, key, minio.StatObjectOptions{})
		return err
	})
	return object, err
}

func (s *objects) Stat(path string) (store.Info, error) {
	object, err := s.head(path)
	info := infoOf(object)
	if errors.Is(err, fs.ErrNotExist) {
		info, err = store.Info{Mode: fs.ModeDir}, s.findFolder(path)
	}
	if err != nil {
		return store.Info{}, &fs.PathError{Op: "open", Path: remote.Address(path), Err: err}
	}
	return info, nil
}

func (s *objects) findFolder(path string) error {
	bucket, prefix := prefixOf(path)
	return s.do(func(ctx context.Context, client *minio.Core) error {
		for object := range client.ListObjectsIter(ctx, bucket, minio.ListObjectsOptions{Prefix: prefix, MaxKeys: 1}) {
			return object.Err
		}
		return fs.ErrNotExist
	})
}

func (s *objects) Open(path string) (store.File, error) {
	info, err := s.head(path)
	if err != nil {
		return nil, err
	}
	return &object{objects: s, path: path, info: info}, nil
}

// Move leaves the source alone if it has been replaced while it was copied.
func (s *objects) Move(from, to string) error {
	moved, err := s.head(from)
	if err != nil {
		return err
	}
	source, target := minio.CopySrcOptions{MatchETag: moved.ETag}, minio.CopyDestOptions{}
	source.Bucket, source.Object = remote.Split(from)
	target.Bucket, target.Object = remote.Split(to)
	err = s.do(func(ctx context.Context, client *minio.Core) error {
		if moved.Size <= largestRequest { // one request keeps the content type, and leaves no parts if the job dies
			_, err := client.Client.CopyObject(ctx, target, source)
			return err
		}
		_, err := client.ComposeObject(ctx, target, source)
		return err
	})
	if err != nil {
		return err
	}
	if now, err := s.head(from); err != nil || now.ETag != moved.ETag {
		return store.UnlessMissing(err)
	}
	return s.Remove(from)
}

// CheckMove removes an object that is not there, which needs the same right as for one that is.
func (s *objects) CheckMove(from, to string) error {
	upload, err := s.Begin(to + "/" + remote.ProbeName)
	if err != nil {
		return err
	}
	_ = s.Discard(upload) // it is empty, and a move needs no right to abort one
	return s.Remove(from + "/" + remote.ProbeName)
}

func (s *objects) Remove(path string) error {
	bucket, key := remote.Split(path)
	return store.UnlessMissing(s.do(func(ctx context.Context, client *minio.Core) error {
		return client.RemoveObject(ctx, bucket, key, minio.RemoveObjectOptions{})
	}))
}
