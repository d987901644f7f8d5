package s3

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/hex"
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
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// objects is a [remote.Store]. A folder is a prefix that some object has.
type objects struct {
	server    *components.Endpoint
	transport *http.Transport
	client    func() (*minio.Core, error)
}

const (
	// S3 takes 10,000 parts, of 5 MiB or more.
	mostParts, leastPartSize = 10_000, 16 << 20
	partsAtOnce              = 4
	largestCopy              = 5 << 30
)

func (s *objects) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// do makes a request, and again after a passing fault.
func (s *objects) do(request func(ctx context.Context, client *minio.Core) error) error {
	client, err := s.client()
	if err != nil {
		return err
	}
	return remote.Retry(s.server, func() error { return classify(request(context.Background(), client)) })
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
	if answer.Code == "RequestTimeout" || answer.Code == "InternalError" { // which can come with the status 400 or 200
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
		if moved.Size <= largestCopy { // one request keeps the content type, and leaves no parts if the job dies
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

func (s *objects) Remove(path string) error {
	bucket, key := remote.Split(path)
	return s.do(func(ctx context.Context, client *minio.Core) error {
		return client.RemoveObject(ctx, bucket, key, minio.RemoveObjectOptions{})
	})
}

func (s *objects) Begin(path string) (id string, err error) {
	bucket, key := remote.Split(path)
	err = s.do(func(ctx context.Context, client *minio.Core) error {
		id, err = client.NewMultipartUpload(ctx, bucket, key, minio.PutObjectOptions{})
		return err
	})
	return id, err
}

func (s *objects) Upload(path, id string, content *io.SectionReader) (func() error, error) {
	bucket, key := remote.Split(path)
	partSize := max(leastPartSize, content.Size()/mostParts+1)
	parts := make([]minio.CompletePart, max(1, (content.Size()+partSize-1)/partSize))
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(partsAtOnce)
	for i := 0; i < len(parts) && failed.Err() == nil; i++ {
		start := int64(i) * partSize
		size := min(partSize, content.Size()-start)
		group.Go(func() error {
			return s.do(func(ctx context.Context, client *minio.Core) error {
				part, err := client.PutObjectPart(ctx, bucket, key, id, i+1, io.NewSectionReader(content, start, size), size,
					minio.PutObjectPartOptions{})
				parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: part.ETag}
				return err
			})
		})
	}
	return func() error {
		attempts := 0
		err := s.do(func(ctx context.Context, client *minio.Core) error {
			attempts++
			_, err := client.CompleteMultipartUpload(ctx, bucket, key, id, parts, minio.PutObjectOptions{})
			return err
		})
		if attempts > 1 && errors.Is(err, fs.ErrNotExist) { // it may have been completed, and the answer lost
			if object, _ := s.head(path); object.ETag == multipartETag(parts) {
				return nil
			}
		}
		return err
	}, group.Wait()
}

// multipartETag is what S3 gives an object of these parts, unless it is encrypted with a managed key.
func multipartETag(parts []minio.CompletePart) string {
	all := md5.New()
	for _, part := range parts {
		sum, _ := hex.DecodeString(strings.Trim(part.ETag, `"`)) // one that is no digest matches nothing
		all.Write(sum)
	}
	return fmt.Sprintf("%x-%d", all.Sum(nil), len(parts))
}

func (s *objects) Discard(path, id string) error {
	bucket, key := remote.Split(path)
	return store.UnlessMissing(s.do(func(ctx context.Context, client *minio.Core) error {
		return client.AbortMultipartUpload(ctx, bucket, key, id)
	}))
}
