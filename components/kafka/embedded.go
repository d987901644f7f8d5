package kafka

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/twmb/franz-go/pkg/kfake"
)

const embeddedUser = "jobrun"

// embedded is a stand-in for a broker, inside the process.
type embedded struct {
	*kfake.Cluster
	// password keeps other users of the machine from reading the topics through the port.
	password string
	lock     *flock.Flock
}

func startEmbedded(log *slog.Logger) func(dir string) (io.Closer, error) {
	return func(dir string) (io.Closer, error) {
		e := &embedded{lock: flock.New(filepath.Join(dir, "lock"))}
		if free, err := e.lock.TryLock(); !free {
			return nil, cmp.Or(err, errors.New("another job is using its topics in "+dir+"; run one at a time, or use a real broker"))
		}
		var err error
		e.password, err = lastingToken(dir)
		if err == nil {
			e.Cluster, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.DataDir(filepath.Join(dir, "data")), kfake.SyncWrites(),
				kfake.EnableSASL(), kfake.Superuser("PLAIN", embeddedUser, e.password))
		}
		if err != nil {
			return nil, errors.Join(err, e.lock.Close())
		}
		log.Warn("the embedded broker is a stand-in for trying jobs out, and not Apache Kafka; no other process can reach it")
		return e, nil
	}
}

func (e *embedded) Close() error {
	e.Cluster.Close()
	return e.lock.Close()
}

// lastingToken returns a random text that stays the same for as long as the folder lasts.
func lastingToken(dir string) (string, error) {
	path := filepath.Join(dir, "token")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte(newToken())
		err = renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(dir))
	}
	return string(text), err
}

func newToken() string { return strings.ToLower(rand.Text()[:16]) }
