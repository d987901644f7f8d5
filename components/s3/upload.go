package s3

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

const (
	// S3 takes 10,000 parts, of 5 MiB or more. Half of them are kept until the size of the whole is known.
	mostParts, leastPartSize = 10_000, 5 << 20
	partsAtOnce              = 4
)

func (s *objects) Begin(path string) (upload store.Upload, err error) {
	bucket, key := remote.Split(path)
	upload.Path = path
	err = s.do(func(ctx context.Context, client *minio.Core) error {
		upload.ID, err = client.NewMultipartUpload(ctx, bucket, key, minio.PutObjectOptions{})
		return err
	})
	return upload, err
}

// partsFor says how to cut the bytes that an upload lacks.
func partsFor(sentParts int, rest int64, whole bool) (count int, size int64) {
	if !whole {
		return min(int(rest/leastPartSize), mostParts/2-sentParts), leastPartSize
	}
	size = max(leastPartSize, rest/int64(mostParts-sentParts)+1)
	return max(int((rest+size-1)/size), 1-sentParts), size
}

func (s *objects) Send(upload *store.Upload, content *io.SectionReader, whole bool) error {
	bucket, key := remote.Split(upload.Path)
	count, partSize := partsFor(len(upload.Parts), content.Size()-upload.Sent, whole)
	receipts, end := make([]string, count), upload.Sent
	group, failed := errgroup.WithContext(s.open)
	group.SetLimit(partsAtOnce)
	for i := range receipts {
		start, size := end, min(partSize, content.Size()-end)
		end += size
		group.Go(func() error {
			return s.doUntil(failed, func(ctx context.Context, client *minio.Core) error {
				part, err := client.PutObjectPart(ctx, bucket, key, upload.ID, len(upload.Parts)+i+1,
					io.NewSectionReader(content, start, size), size, minio.PutObjectPartOptions{})
				receipts[i] = part.ETag
				return err
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	upload.Sent, upload.Parts = end, append(upload.Parts, receipts...)
	return nil
}

func (s *objects) Publish(upload store.Upload) error {
	return s.complete(upload, minio.PutObjectOptions{})
}

func (s *objects) complete(upload store.Upload, options minio.PutObjectOptions) error {
	bucket, key := remote.Split(upload.Path)
	parts := make([]minio.CompletePart, len(upload.Parts))
	for i, receipt := range upload.Parts {
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: receipt}
	}
	attempts := 0
	err := s.do(func(ctx context.Context, client *minio.Core) error {
		attempts++
		_, err := client.CompleteMultipartUpload(ctx, bucket, key, upload.ID, parts, options)
		return err
	})
	if attempts > 1 && errors.Is(err, fs.ErrNotExist) { // it may have been completed, and the answer lost
		if object, _ := s.head(upload.Path); object.ETag == multipartETag(upload.Parts) {
			return nil
		}
	}
	return err
}

// multipartETag is what S3 gives an object of these parts, unless it is encrypted with a managed key.
func multipartETag(parts []string) string {
	all := md5.New()
	for _, part := range parts {
		sum, _ := hex.DecodeString(strings.Trim(part, `"`)) // one that is no digest matches nothing
		all.Write(sum)
	}
	return fmt.Sprintf("%x-%d", all.Sum(nil), len(parts))
}

func (s *objects) Discard(upload store.Upload) error {
	bucket, key := remote.Split(upload.Path)
	return store.UnlessMissing(s.do(func(ctx context.Context, client *minio.Core) error {
		return client.AbortMultipartUpload(ctx, bucket, key, upload.ID)
	}))
}
