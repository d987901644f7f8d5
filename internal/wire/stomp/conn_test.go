package stomp

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// scripted connects to a broker that names itself server, and passes each later frame to answer, a heart-beat as nil.
func scripted(t *testing.T, server string, answer func(f *frame.Frame, reply *frame.Writer)) *Conn {
	t.Helper()
	client, socket := net.Pipe()
	go func() {
		defer socket.Close()
		for frames, reply := frame.NewReader(socket), frame.NewWriter(socket); ; {
			f, err := frames.Read()
			switch {
			case err != nil:
				return
			case f != nil && f.Command == frame.CONNECT:
				_ = reply.Write(frame.New(frame.CONNECTED, frame.Version, "1.2", frame.Server, server, frame.HeartBeat, "1000,3000"))
			default:
				answer(f, reply)
			}
		}
	}()
	conn, err := Connect(t.Context(), client, Login{HeartBeat: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// answerRequests echoes heart-beats, and gives every receipt but those of messages.
func answerRequests(f *frame.Frame, reply *frame.Writer) {
	if f == nil {
		_ = reply.Write(nil)
	} else if id := f.Header.Get(frame.Receipt); id != "" && f.Command != frame.SEND {
		_ = reply.Write(frame.New(frame.RECEIPT, frame.ReceiptId, id))
	}
}

func sendOne(t *testing.T, conn *Conn) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := conn.Fill(ctx, slices.Values([]mq.Outgoing{{Header: &mq.Header{Destination: []byte("/queue/q")}}})); err != nil {
		return err
	}
	return conn.Commit(ctx)
}

func TestHeartBeatsKeepAnIdleConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := scripted(t, "ActiveMQ/5", answerRequests)
		time.Sleep(time.Hour)
		if err := sendOne(t, conn); err != nil {
			t.Fatal(err)
		}
	})
}

func TestSilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		conn := scripted(t, "ActiveMQ/5", func(*frame.Frame, *frame.Writer) {})
		<-conn.Done()
		if time.Since(start) != 3*time.Second || !strings.Contains(conn.Err().Error(), "heart-beat") {
			t.Fatalf("after %v: %v", time.Since(start), conn.Err())
		}
	})
}

func TestOtherBrokersMustConfirmEachMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := scripted(t, "RabbitMQ/3", answerRequests)
		if err := sendOne(t, conn); !errors.Is(err, context.DeadlineExceeded) || conn.Alive() {
			t.Fatalf("got %v, and alive is %v", err, conn.Alive())
		}
	})
}

func TestNoCommitFollowsARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := scripted(t, "ActiveMQ/5", func(f *frame.Frame, reply *frame.Writer) {
			switch f.Command {
			case frame.SEND:
				_ = reply.Write(frame.New(frame.ERROR, frame.Message, "no"))
			case frame.COMMIT:
				t.Error("the rest of the transaction was committed")
			}
		})
		if err := sendOne(t, conn); !errors.As(err, new(*mq.Refusal)) {
			t.Fatal(err)
		}
	})
}

func TestOnlyOlderActiveMQsPassJavaText(t *testing.T) {
	for server, want := range map[string]bool{
		"ActiveMQ/5.17.2": true, "ActiveMQ/5.18.5": true, "ActiveMQ/5.18.6": false, "ActiveMQ/5.19.0": false,
		"ActiveMQ/6.1.3": true, "ActiveMQ/6.1.4": false, "ActiveMQ/6.2.0-SNAPSHOT": false, "ActiveMQ-Artemis/2.42.0": false,
	} {
		if got := passesJavaText(Frame{Head: AppendHeader(nil, frame.Server, []byte(server))}); got != want {
			t.Errorf("%s: got %v", server, got)
		}
	}
}
