package file

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/store"
)

// cutOff publishes an append as if the run had been killed after so many of its bytes, or before it could remove the staged file.
func (r *rig) cutOff(m pendingMove, bytes int) {
	r.t.Helper()
	staged, before := must.Get(os.ReadFile(string(m.From))), must.Get(store.SizeOf(string(m.To)))
	r.must(m.do(store.MarkSurvey{}))
	r.must(os.WriteFile(string(m.From), staged, 0o600))
	r.must(store.CutBack(string(m.To), before+int64(bytes)))
}

func (r *rig) file(name string) string { return filepath.Join(r.dir, name) }

// otherJob appends the rows to the same file in a run of its own.
func (r *rig) otherJob(values ...int64) {
	r.t.Helper()
	other := newRig(r.t, broker, r.path, Output{})
	other.dir, other.runs = r.dir, 100
	other.must(other.restart())
	other.commit(values...)
	other.prepare()
	other.must(other.out.Publish(context.Background()))
	other.must(other.out.Close(context.Background()))
}

func (r *rig) refuses(want string) {
	r.t.Helper()
	if err := r.restart(); err == nil || !strings.Contains(err.Error(), want) {
		r.t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

// mend runs the command that the refusal names, twice, as a user in doubt might.
func (r *rig) mend() {
	r.t.Helper()
	_, command, found := strings.Cut(fmt.Sprint(r.restart()), "remove them with: ")
	if output, err := exec.Command("sh", "-c", command).CombinedOutput(); !found || err != nil {
		r.t.Fatalf("the command %q gave %v: %s", command, err, output)
	}
	if exec.Command("sh", "-c", command).Run() == nil {
		r.t.Fatal("the command ran a second time")
	}
	r.must(r.restart())
}

// manyRows spans several pages of a file.
func manyRows() (values []int64) {
	for n := int64(1000); n < 4000; n++ {
		values = append(values, n)
	}
	return values
}

func TestWhatAnotherJobAppendedAfterACrashStays(t *testing.T) {
	for _, path := range []string{"a.csv", "a.jsonl.gz"} {
		r := newRig(t, replaying, path, Output{})
		r.must(r.restart())
		r.commit(0)
		r.save()
		r.kill()
		r.otherJob(100)
		r.must(r.restart())
		r.commit(1)
		r.save()
		r.otherJob(101)
		r.commit(2) // the only row that comes again
		r.must(r.restart())
		r.expect(0, 100, 1, 101)
	}
}

func TestUnconfirmedRowsBeforeAnotherJobsAreRefusedWithAWayOn(t *testing.T) {
	for _, path := range []string{"a.csv", "it's $HOME.csv.gz"} {
		r := newRig(t, replaying, path, Output{})
		r.must(r.restart()) // whose header is not confirmed either, and must stay
		r.commit(1)
		r.commit(2)
		r.otherJob(100)
		r.commit(3)
		r.kill()
		r.otherJob(101)
		r.refuses(path + " has rows in its bytes")
		r.expect(1, 2, 100, 3, 101)
		r.mend()
		r.commit(1, 2, 3)
		r.prepare()
		r.expect(100, 101, 1, 2, 3)
	}
}

func TestTheWayOnAfterATornAppendSparesARowThatStartsAlike(t *testing.T) {
	r := newRig(t, ends, "a.csv", Output{IfExists: "append"})
	r.must(os.WriteFile(r.file("a.csv"), []byte("n\n0\n"), 0o600))
	r.must(r.restart())
	r.commit(manyRows()...)
	r.prepare()
	r.save()
	r.cutOff(r.out.destination.(*stagedWriter).moves[0], 1000*len("1000\n"))
	r.otherJob(2005) // the next row of the torn append is 2000
	r.mend()
	r.expect(slices.Concat([]int64{0, 2005}, manyRows())...)
}

func TestAfterACrashAndARotationOnlyOwnRowsAreCut(t *testing.T) {
	r := newRig(t, replaying, "b.csv", Output{})
	r.must(r.restart())
	r.commit(0)
	r.save()
	r.commit(1)
	r.must(os.Rename(r.file("b.csv"), r.file("a.csv")))
	r.must(os.WriteFile(r.file("b.csv"), []byte("n\n100\n101\n102\n"), 0o600))
	r.must(r.restart())
	r.expect(0, 100, 101, 102)
}

func TestALargeTornAppendIsCutOnlyWhileItIsLast(t *testing.T) {
	for _, followed := range []bool{false, true} {
		r := newRig(t, broker, "a.csv", Output{})
		r.must(r.restart())
		r.commit(0)
		r.commit(manyRows()...)
		r.must(os.Truncate(r.file("a.csv"), 2*pageSize))
		if !followed {
			r.must(r.restart())
			r.expect(0)
			continue
		}
		r.kill()
		r.otherJob(7)
		r.mend()
		r.expect(0, 7)
	}
}

func TestAPendingAppendKeepsWhatAnotherJobAddedSinceTheCrash(t *testing.T) {
	ours := manyRows()
	for name, written := range map[string]int{"nothing": -1, "no byte": 0, "all": 1 << 20, "a part": 2*pageSize - len("n\n0\n")} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, ends, "a.csv", Output{IfExists: "append"})
			r.must(os.WriteFile(r.file("a.csv"), []byte("n\n0\n"), 0o600))
			r.must(r.restart())
			r.commit(ours...)
			r.prepare()
			r.save()
			if written >= 0 {
				r.cutOff(r.out.destination.(*stagedWriter).moves[0], written)
			}
			r.otherJob(1000)
			switch name {
			case "a part":
				r.mend()
				r.expect(slices.Concat([]int64{0, 1000}, ours)...)
			case "all":
				r.must(r.restart())
				r.expect(slices.Concat([]int64{0}, ours, []int64{1000})...)
			case "no byte": // the other job's row is the very one that this run was about to write
				r.otherJob(5)
				r.must(r.restart())
				r.expect(slices.Concat([]int64{0, 1000, 5}, ours)...)
			default:
				r.must(r.restart())
				r.expect(slices.Concat([]int64{0, 1000}, ours)...)
			}
		})
	}
}

func TestAPendingAppendOfStateFormat1IsFinished(t *testing.T) {
	for _, there := range []string{"n\n0", "n\n0\n1", "n\n0\n1\n2\n"} {
		r := newRig(t, ends, "a.csv", Output{IfExists: "append"})
		staged := filepath.Join(t.TempDir(), "1")
		r.must(os.WriteFile(staged, []byte("n\n1\n2\n"), 0o600))
		r.must(os.WriteFile(r.file("a.csv"), []byte(there), 0o600))
		r.checkpoint = fmt.Appendf(nil, `{"run":"old","moves":[{"from":%s,"to":%s,"append":{"base":3,"skip":2,"mend":"Cg=="}}]}`,
			must.Get(json.Marshal(staged)), must.Get(json.Marshal(r.file("a.csv"))))
		r.must(r.restart())
		r.expect(0, 1, 2)
	}
}

func TestAFileThatComesBeforeThePublishIsNotOverwritten(t *testing.T) {
	for _, ifExists := range []string{"append", "fail"} {
		r := newRig(t, ends, "a.csv", Output{IfExists: ifExists})
		r.must(r.restart())
		r.commit(1)
		r.prepare()
		r.otherJob(0)
		if err := r.out.Publish(context.Background()); ifExists == "append" {
			r.must(err)
			r.expect(0, 1)
		} else if err == nil {
			t.Error("if_exists: fail went on")
		} else {
			r.expect(0)
		}
	}
}

func TestASpoolIsPublishedUnderAnotherNameOrState(t *testing.T) {
	r := newRig(t, broker, "{{part}}.parquet", Output{})
	r.must(r.restart())
	r.commit(0, 1)

	beside := newRig(t, broker, r.path, Output{})
	beside.dir, beside.runs = r.dir, 100
	beside.must(beside.restart())
	r.expect() // the spool of a run that is alive is left alone
	beside.must(beside.out.Close(context.Background()))

	r.commit(2)
	r.state, r.path = t.TempDir(), "{{part}}.{{'parquet'}}"
	r.settings.Format.Type = "xml"
	r.refuses("run the job once as it was")
	r.path, r.settings.Format.Type = "{{part}}.parquet", ""
	r.must(r.restart())
	r.finish()
	r.expect(0, 1, 2)
}

func TestUnfinishedFilesMoveWithTheirFolder(t *testing.T) {
	for _, path := range []string{"a.csv", "{{part}}.parquet"} {
		for name, r := range map[string]*rig{
			"ends": newRig(t, ends, path, Output{}), "broker": newRig(t, broker, path, Output{}),
			"replaying": newRig(t, replaying, path, Output{}),
		} {
			r.must(r.restart())
			r.commit(0)
			if name == "ends" {
				r.prepare()
			}
			r.save()
			if name == "replaying" {
				r.commit(1)
			}
			moved := filepath.Join(t.TempDir(), "moved")
			r.must(os.Rename(r.dir, moved))
			r.dir = moved
			r.must(r.restart())
			r.expect(0)
		}
	}
}
