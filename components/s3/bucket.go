package s3

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

var _ distribute.Stager = (*Connection)(nil)

// Bucket implements [distribute.Stager].
func (c *Connection) Bucket(address string) (distribute.Bucket, error) {
	if err := c.CheckAddress(address); err != nil {
		return nil, err
	}
	return &staging{c.objects(nil), path.Clean(address)}, nil
}

// staging is the objects below a folder.
type staging struct {
	objects *objects
	folder  string
}

func (s *staging) Close() error { return s.objects.Close() }

func (s *staging) Names(pattern string) (names []string, err error) {
	entries, err := s.objects.List(s.folder, pattern)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names, err
}

func (s *staging) Upload(name, local string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	err = s.create(path.Join(s.folder, name), io.NewSectionReader(file, 0, size))
	if errors.Is(err, store.ErrChanged) {
		return fs.ErrExist
	}
	return err
}

func (s *staging) create(target string, content *io.SectionReader) error {
	var ifFree minio.PutObjectOptions
	ifFree.SetMatchETagExcept("*")
	if content.Size() <= largestRequest { // one request leaves no parts if the task dies
		bucket, key := remote.Split(target)
		return s.objects.do(func(ctx context.Context, client *minio.Core) error {
			_, err := client.PutObject(ctx, bucket, key, io.NewSectionReader(content, 0, content.Size()), content.Size(), "", "", ifFree)
			return err
		})
	}
	upload, err := s.objects.Begin(target)
	if err != nil {
		return err
	}
	defer func() { _ = s.objects.Discard(upload) }() // which leaves a complete one alone
	if err := s.objects.Send(&upload, content, true); err != nil {
		return err
	}
	return s.objects.complete(upload, ifFree)
}

func (s *staging) Download(name string, to io.Writer) error {
	object, err := s.objects.Open(path.Join(s.folder, name))
	if err != nil {
		return err
	}
	defer object.Close()
	info, err := object.Stat()
	if err == nil {
		_, err = io.Copy(to, io.NewSectionReader(object, 0, info.Size))
	}
	return err
}

func (s *staging) Clear() error {
	names, err := s.Names("**")
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(usualPool)
	for _, name := range names {
		group.Go(func() error { return s.objects.Remove(path.Join(s.folder, name)) })
	}
	return group.Wait()
}
