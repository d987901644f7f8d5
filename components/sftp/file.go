package sftp

import (
	"errors"
	"io"
	"sync"

	"github.com/pkg/sftp"

	"github.com/jobrun/jobrun/internal/store"
)

// file is open for reading. After a lost connection it is opened again, provided that it has not changed.
type file struct {
	files *files
	path  string
	leave func()

	mu     sync.Mutex
	client *sftp.Client // that of the handle
	handle *sftp.File
	stamp  store.Stamp
}

func (s *files) Open(address string) (store.File, error) {
	f := &file{files: s, path: onServer(address)}
	s.shared.join()
	f.leave = sync.OnceFunc(s.shared.leave)
	if err := f.do(func(*sftp.File) error { return nil }); err != nil {
		f.leave()
		return nil, err
	}
	return f, nil
}

func (f *file) do(request func(handle *sftp.File) error) error {
	return f.files.do(func(client *sftp.Client) error {
		handle, err := f.openOn(client)
		if err != nil {
			return err
		}
		return request(handle)
	})
}

func (f *file) openOn(client *sftp.Client) (*sftp.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.client == client {
		return f.handle, nil
	}
	handle, err := client.Open(f.path)
	if err != nil {
		return nil, err
	}
	info, err := handle.Stat()
	if err == nil && f.handle != nil && infoOf(info).Stamp != f.stamp {
		err = store.ErrChanged
	}
	if err != nil {
		handle.Close()
		return nil, err
	}
	f.client, f.handle, f.stamp = client, handle, infoOf(info).Stamp
	return handle, nil
}

// ReadAt takes io.EOF for the end of the file only if the server still answers, since a lost connection gives that error too.
func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do(func(handle *sftp.File) error {
		n, err = handle.ReadAt(p, offset)
		if !errors.Is(err, io.EOF) {
			return err
		}
		info, err := handle.Stat()
		if err == nil && offset+int64(n) < info.Size() {
			return io.ErrUnexpectedEOF
		}
		return err
	})
	switch {
	case err != nil:
		return 0, err
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

func (f *file) Stat() (info store.Info, err error) {
	err = f.do(func(handle *sftp.File) error {
		now, err := handle.Stat()
		if err == nil {
			info = infoOf(now)
		}
		return err
	})
	return info, err
}

func (*file) HasWriter() bool { return false }

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.handle.Close() // nothing was written, and its connection may be gone
	f.leave()
	return nil
}
