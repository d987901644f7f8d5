package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/renameio/v2"

	"github.com/jobrun/jobrun/internal/must"
)

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func readAll(f Folder, name string) ([]Record, error) {
	records := []Record{}
	err := f.ReadJournal(name, nil, func(record Record) error {
		records = append(records, record)
		return nil
	})
	return records, err
}

func TestAJournalSurvivesAnyCutAndNoticesAnyFlippedBit(t *testing.T) {
	f := must.Get(Locate(t.TempDir(), "job"))
	journal := must.Get(f.CreateJournal())
	defer journal.Close()
	written := []Record{
		{Saved: map[string][]byte{"in": []byte("7")}, Events: []Event{{Step: "a", Rows: []byte("x\ny")}, {Step: "b", Rows: []byte("z")}}},
		{Saved: map[string][]byte{"in": []byte("8")}},
	}
	firstSize := must.Get(journal.Append(written[0]))
	must.Get(journal.Append(written[1]))
	path := f.partPath(journal.Name)
	whole := must.Get(os.ReadFile(path))
	for size := range len(whole) + 1 {
		write(t, path, whole[:size])
		want := written[:min(size/firstSize, 1)+size/len(whole)]
		if got, err := readAll(f, journal.Name); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("cut to %d bytes: got %v, %v", size, got, err)
		}
	}
	for i := range whole {
		whole[i] ^= 4
		write(t, path, whole)
		if _, err := readAll(f, journal.Name); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Fatalf("a flipped bit in byte %d gave %v", i, err)
		}
		whole[i] ^= 4
	}
}

// Format 1 must open in every later release, so this text never changes.
const format1 = `{"format":1,"crc":2587727451,"state":{"written":"2027-01-02T03:00:00Z","finished":true,"epoch":"E",` +
	`"components":{"in":{"type":"nats_input","saved":"NDI="}}}}`

func TestFormatsAreReadOrRefusedByVersion(t *testing.T) {
	f := must.Get(Locate(t.TempDir(), "job"))
	write(t, f.path(".checkpoint"), []byte(format1))
	if got := must.Get(f.ReadCheckpoint()); !got.Finished || got.Epoch != "E" || string(got.Components["in"].Saved) != "42" {
		t.Errorf("got %+v", got)
	}
	write(t, f.path(".checkpoint"), []byte(`{"format":3}`))
	if _, err := f.ReadCheckpoint(); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}

func TestAnyNameStaysInsideAPrivateFolder(t *testing.T) {
	root := t.TempDir()
	t.Setenv("XDG_STATE_HOME", root)
	for _, name := range []string{"..", "../../x", "a/b", "plain"} {
		f := must.Get(Locate("", name))
		unlock := must.Get(f.Lock())
		if _, err := f.Lock(); !errors.Is(err, ErrLocked) {
			t.Errorf("a second lock gave %v", err)
		}
		if err := errors.Join(f.WriteCheckpoint(&Checkpoint{}), f.AppendRejects([]byte("{}\n")), must.Get(f.BeginRun(nil))([]byte("{}")), unlock()); err != nil {
			t.Fatal(err)
		}
		if dir := must.Get(f.ComponentDir(name)); filepath.Dir(f.Dir) != filepath.Join(root, "jobrun") || filepath.Dir(filepath.Dir(dir)) != f.Dir {
			t.Errorf("%q has the folders %s and %s", name, f.Dir, dir)
		}
	}
	err := filepath.WalkDir(filepath.Join(root, "jobrun"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && must.Get(entry.Info()).Mode().Perm()&0o077 != 0 {
			t.Errorf("others can read %s", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheHistoryStaysBoundedAndMendsACutLine(t *testing.T) {
	f := must.Get(Locate(t.TempDir(), "job"))
	write(t, f.path(".history"), []byte(`{"cut`))
	for run := range 300 {
		if err := must.Get(f.BeginRun(nil))(fmt.Appendf(nil, "%5000d", run)); err != nil {
			t.Fatal(err)
		}
		runs := must.Get(f.History())
		if len(runs) < min(run+2, historyRuns) || len(runs) > 220 || strings.TrimSpace(string(runs[len(runs)-1])) != fmt.Sprint(run) {
			t.Fatalf("after run %d there are %d", run, len(runs))
		}
	}
}

func TestSweepRemovesOnlyTheJobsOwnHalfWrittenCheckpoints(t *testing.T) {
	dir := t.TempDir()
	var pending []string
	for _, job := range []string{"a*", "ab"} {
		file := must.Get(renameio.TempFile(dir, must.Get(Locate(dir, job)).path(".checkpoint")))
		defer file.Close()
		pending = append(pending, file.Name())
	}
	must.Get(Locate(dir, "a*")).Sweep(new(Checkpoint))
	if left := must.Get(filepath.Glob(filepath.Join(dir, ".*"))); !reflect.DeepEqual(left, pending[1:]) {
		t.Errorf("of %q, %q are left", pending, left)
	}
}
