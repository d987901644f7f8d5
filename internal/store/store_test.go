package store_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/store"
)

func put(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(store.MakeFolder(filepath.Dir(path)), store.Put(path, 0o640, time.Unix(1e9, 0), strings.NewReader(content))); err != nil {
		t.Fatal(err)
	}
}

func TestAListingHasTheVisibleFilesInOrder(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"b.csv", "a/z.csv", ".hidden.csv", ".staging/1.csv", "folder.csv/notes"} {
		put(t, filepath.Join(dir, name), "n\n")
	}
	must.Succeed(t, os.Symlink("a", filepath.Join(dir, "0-latest")))
	must.Succeed(t, os.Symlink("a", filepath.Join(dir, "latest")))
	var names []string
	for _, entry := range must.Get(store.Local.List(dir, "**/*.csv")) {
		names = append(names, entry.Name)
	}
	if !slices.Equal(names, []string{"a/z.csv", "b.csv"}) {
		t.Errorf("got %q", names)
	}
}

func TestAFileThatIsNotCommittedChangesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	put(t, path, "old")
	cut := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := store.Put(path, 0o600, time.Time{}, cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got the error %v", err)
	}
	content, entries := must.Get(os.ReadFile(path)), must.Get(os.ReadDir(filepath.Dir(path)))
	if string(content) != "old" || len(entries) != 1 {
		t.Errorf("the file has %q, and its folder %v", content, entries)
	}
}

func TestAMoveToAnotherFileSystemKeepsContentModeAndTime(t *testing.T) {
	other, err := os.MkdirTemp("/dev/shm", "jobrun-")
	if err != nil {
		t.Skip("there is no second file system:", err)
	}
	defer os.RemoveAll(other)
	from, to := filepath.Join(t.TempDir(), "a"), filepath.Join(other, "b")
	put(t, from, "rows")
	if err := store.Move(from, to); err != nil {
		t.Fatal(err)
	}
	info := must.Get(store.Local.Stat(to))
	if string(must.Get(os.ReadFile(to))) != "rows" || info.Mode != 0o640 || info.Modified != 1e18 {
		t.Errorf("got %+v", info)
	}
	if _, err := store.Local.Stat(from); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the source gives %v", err)
	}
}
