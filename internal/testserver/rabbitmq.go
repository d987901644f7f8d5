package testserver

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/must"
)

// RabbitMQ is a RabbitMQ broker with its STOMP plug-in, on loopback. Clients without a login are guest.
type RabbitMQ struct {
	// Addr is the STOMP port as host:port.
	Addr string

	dir string
	// env starts the command lines of the server and of its control program.
	env     []string
	server  string
	process *leashed
}

// StartRabbitMQ starts a broker for one test.
func StartRabbitMQ(t testing.TB) *RabbitMQ {
	t.Helper()
	// The script of this name on PATH would switch to the system's user and folders.
	server := Require(t, "/usr/lib/rabbitmq/bin/rabbitmq-server", "Debian's rabbitmq-server package")
	mq := &RabbitMQ{Addr: fmt.Sprintf("127.0.0.1:%d", FreePort(t)), dir: t.TempDir()}
	for name, text := range map[string]string{
		"plugins":       "[rabbitmq_stomp].\n",
		"rabbitmq.conf": "listeners.tcp = none\nstomp.listeners.tcp.1 = " + mq.Addr + "\nstomp.default_user = guest\nstomp.default_pass = guest\n",
	} {
		if err := os.WriteFile(filepath.Join(mq.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	// Erlang would leave a port mapper running on every interface unless it finds one.
	mapperPort := fmt.Sprint(FreePort(t))
	mapper := startLeashed(t, mq.dir, "entering the main select() loop", "epmd", "-d", "-d", "-address", "127.0.0.1", "-port", mapperPort)
	t.Cleanup(mapper.kill)
	mq.server, mq.env = server, []string{
		"env", "HOME=" + mq.dir, "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + mapperPort,
		"RABBITMQ_NODENAME=test@localhost", fmt.Sprint("RABBITMQ_DIST_PORT=", FreePort(t)),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(mq.dir, "rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(mq.dir, "plugins"),
		"RABBITMQ_MNESIA_BASE=" + mq.dir, "RABBITMQ_LOG_BASE=" + mq.dir, "RABBITMQ_LOGS=-",
		"RUNNING_UNDER_SYSTEMD=true", // makes the script become the server, so that a kill reaches it
	}
	t.Cleanup(mq.kill)
	mq.Restart(t)
	return mq
}

// Restart kills the broker as kill -9 does, and starts it with the same port and messages.
func (mq *RabbitMQ) Restart(t testing.TB) {
	t.Helper()
	if mq.process != nil {
		// Now and then the broker has not yet written down a queue that it has just created, and would lose it whole.
		control := filepath.Join(filepath.Dir(mq.server), "rabbitmqctl")
		flush := slices.Concat(mq.env[1:], []string{control, "eval", "ok = mnesia:sync_log()."})
		if output, err := exec.CommandContext(t.Context(), mq.env[0], flush...).CombinedOutput(); err != nil {
			t.Fatalf("rabbitmqctl: %v\n%s", err, output)
		}
	}
	mq.kill()
	mq.process = startLeashed(t, mq.dir, "Server startup complete", append(slices.Clip(mq.env), mq.server)...)
}

func (mq *RabbitMQ) kill() {
	if mq.process != nil {
		mq.process.kill()
		mq.process = nil
	}
}

// Client returns a way to fill and read the broker's queues.
func (mq *RabbitMQ) Client() STOMP { return STOMP{Addr: mq.Addr} }

// DeleteQueue deletes a durable queue, as the end of a durable subscription that names it as its own.
func (mq *RabbitMQ) DeleteQueue(t testing.TB, queue string) {
	t.Helper()
	socket, err := net.Dial("tcp", mq.Addr)
	must.Succeed(t, err)
	defer socket.Close()
	subscription := []string{frame.Id, "0", "durable", "true", "auto-delete", "false", "x-queue-name", queue, frame.Receipt, "0"}
	replies := frame.NewReader(socket)
	for _, request := range []*frame.Frame{
		frame.New(frame.CONNECT, frame.AcceptVersion, "1.2"),
		frame.New(frame.SUBSCRIBE, append(subscription, frame.Destination, "/topic/unused")...),
		frame.New(frame.UNSUBSCRIBE, subscription...),
	} {
		must.Succeed(t, frame.NewWriter(socket).Write(request))
		var reply *frame.Frame
		for reply == nil || reply.Command == frame.MESSAGE {
			reply, err = replies.Read()
			must.Succeed(t, err)
		}
		if reply.Command == frame.ERROR {
			t.Fatalf("deleting %s: %s", queue, reply.Body)
		}
	}
}
