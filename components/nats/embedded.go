package nats

import (
	"crypto/rand"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// embedded is a server inside the process.
type embedded struct {
	*server.Server
	// token keeps other users of the machine from reading the store through the port.
	token string
}

func startEmbedded(dir string) (io.Closer, error) {
	token := rand.Text()
	started, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Authorization: token,
		JetStream: true, StoreDir: dir, NoSigs: true, NoLog: true,
	})
	if err != nil {
		return nil, err
	}
	e := &embedded{started, token}
	// Start returns once the store is loaded. If that fails, nothing will ever listen.
	e.Start()
	if !e.JetStreamEnabled() || !e.ReadyForConnections(30*time.Second) {
		e.Close()
		return nil, errors.New("it cannot listen on loopback, or cannot use its store in " + dir)
	}
	return e, nil
}

func (e *embedded) Close() error {
	e.Shutdown()
	e.WaitForShutdown()
	return nil
}
