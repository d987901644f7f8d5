package componenttest

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

// Question is a way in which the world changes around a job. A connector answers each by passing its
// subtest, or by saying under Exempt why it cannot apply. The promise is always the same: the run goes
// on rightly, or it fails or counts a loss. It never succeeds with rows missing, doubled or changed.
type Question string

// The questions for both sources and sinks.
const (
	JobMoved        Question = "the job and its state folder are moved"
	StateLost       Question = "the state folder is lost"
	PasswordRotated Question = "the password is rotated" // needs SetPassword
	ExtremeValues   Question = "values that a double would round"
)

// The questions for sources.
const (
	Purged       Question = "unread rows are purged"  // needs Purge
	Recreated    Question = "the origin is recreated" // needs Recreate
	OtherColumns Question = "the input has none of the columns"
)

// The questions for sinks.
const (
	TwoWriters        Question = "another job writes at the same time"
	WrittenSinceCrash Question = "another job has written since the crash"
	Removed           Question = "the destination is removed" // needs Remove
	HugeRow           Question = "one row is far larger"      // that job's rows have the further column pad, a string
)

// Change does something to the origin or destination of a case, not through the proxy.
// It gets the component that Setup returned, from which it can tell the name.
type Change func(t *testing.T, component map[string]any)

// SetPassword makes a password the only one that the server takes from a user, and returns that user.
// The empty password undoes it, at the end of the case.
type SetPassword func(t *testing.T, password string) (username string)

var extremeValues = []int64{math.MinInt64, -(1<<53 + 1), 1<<53 + 1, math.MaxInt64 - 1}

// ask runs the subtest of a question. Equipped says that the connector's test gave the hook that it needs.
func ask(t *testing.T, exempt map[Question]string, question Question, equipped bool, answer func(*testing.T)) {
	t.Helper()
	t.Run(string(question), func(t *testing.T) {
		switch reason := exempt[question]; {
		case reason != "":
			t.Skip(reason)
		case !equipped:
			t.Fatal("give the hook that this question needs, or say under Exempt why it cannot apply")
		default:
			answer(t)
		}
	})
}

// move renames the folder that has the job and its state.
func (b *bench) move() {
	b.t.Helper()
	moved := filepath.Join(b.t.TempDir(), "moved")
	if err := os.Rename(b.dir, moved); err != nil {
		b.t.Fatal(err)
	}
	b.dir = moved
}

func (b *bench) loseState() {
	b.t.Helper()
	if err := os.RemoveAll(filepath.Join(b.dir, "state")); err != nil {
		b.t.Fatal(err)
	}
}

// usePassword changes the password at the server, and in the file that the component's connection reads.
func (b *bench) usePassword(set SetPassword, password string) {
	b.t.Helper()
	if err := os.WriteFile(filepath.Join(b.dir, "password"), []byte(password+"\n"), 0o600); err != nil {
		b.t.Fatal(err)
	}
	connection := b.connection()
	connection["username"] = set(b.t, password)
	connection["password"] = "${file:password}"
}

// passwordFault has the job start with one password, and returns the fault that rotates it and cuts the connections.
func (b *bench) passwordFault(set SetPassword) fault {
	b.t.Helper()
	b.usePassword(set, "first-secret")
	b.t.Cleanup(func() { set(b.t, "") })
	return func(b *bench, _ *trial, round int) func() {
		if round == 1 {
			b.usePassword(set, "second-secret")
			b.proxy.Cut()
		}
		return nil
	}
}
