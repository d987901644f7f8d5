package sftp

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/pkg/sftp"

	"github.com/jobrun/jobrun/internal/store"
)

// hiddenPath is where a file lies while it is uploaded.
func hiddenPath(upload store.Upload) string {
	return path.Join(path.Dir(onServer(upload.Path)), ".jobrun-"+upload.ID)
}

func (*files) Begin(address string) (store.Upload, error) {
	return store.Upload{Path: address, ID: rand.Text()}, nil
}

// Send waits for the whole, since the servers that keep their files in a bucket cannot add to one.
// After a fault it starts from the beginning, because concurrent writes that fail leave holes.
func (s *files) Send(upload *store.Upload, content *io.SectionReader, whole bool) error {
	if !whole {
		return nil
	}
	return s.do(func(client *sftp.Client) error {
		file, err := openUpload(client, *upload)
		if err != nil {
			return err
		}
		upload.Sent, err = file.ReadFromWithConcurrency(io.NewSectionReader(content, 0, content.Size()), 0)
		if _, syncs := client.HasExtension("fsync@openssh.com"); syncs && err == nil {
			err = file.Sync()
		}
		return cmp.Or(err, file.Close())
	})
}

// openUpload gives a new file the mode of the one that it will replace.
func openUpload(client *sftp.Client, upload store.Upload) (*sftp.File, error) {
	hidden := hiddenPath(upload)
	if err := client.MkdirAll(path.Dir(hidden)); err != nil {
		return nil, err
	}
	replaced, err := client.Stat(onServer(upload.Path))
	if err == nil && replaced.IsDir() {
		return nil, errors.New("it is a folder; path needs the name of a file")
	}
	file, err := client.OpenFile(hidden, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err == nil && replaced != nil {
		_ = file.Chmod(replaced.Mode().Perm()) // some servers have no modes
	}
	return file, err
}

func (s *files) Publish(upload store.Upload) error {
	hidden, target := hiddenPath(upload), onServer(upload.Path)
	asked := false
	return s.do(func(client *sftp.Client) error {
		_, err := client.Stat(hidden)
		if asked && errors.Is(err, fs.ErrNotExist) {
			return nil // the rename was done, and its answer lost
		} else if err != nil {
			return err
		}
		asked = true
		if _, atomic := client.HasExtension("posix-rename@openssh.com"); atomic {
			return client.PosixRename(hidden, target)
		}
		if err := store.UnlessMissing(client.Remove(target)); err != nil {
			return err
		}
		return client.Rename(hidden, target)
	})
}

func (s *files) Discard(upload store.Upload) error {
	return store.UnlessMissing(s.do(func(client *sftp.Client) error { return client.Remove(hiddenPath(upload)) }))
}
