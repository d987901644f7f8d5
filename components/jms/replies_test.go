package jms_test

import (
	"context"
	"net"
	"slices"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/openwire"
	"github.com/jobrun/jobrun/internal/wire/stomp"
)

// getsReplies asks a job a question from a session of its own.
func getsReplies(t *testing.T, at port) {
	f := newFolder(t, at.url())
	server := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: content, metadata: {back: reply_to}, stop: {rows: 1}}`,
		`out: {type: jms_output, from: in, connection: mq, queue: "{{back}}", mode: content}`)
	ctx, cancel := context.WithTimeout(t.Context(), must.Patience)
	defer cancel()
	socket := must.Get(net.Dial("tcp", at.addr))
	var conn mq.Session
	if at.scheme == "tcp" {
		conn = must.Get(openwire.Connect(ctx, socket, openwire.Login{}))
	} else {
		conn = must.Get(stomp.Connect(ctx, socket, stomp.Login{Headers: []string{"host", "/"}}))
	}
	defer conn.Close()
	replies := make(chan mq.Incoming, 1)
	subscription, replyTo, err := conn.SubscribeToReplies(ctx, func(m mq.Incoming) { replies <- m })
	must.Succeed(t, err)
	header := &mq.Header{Destination: []byte("/queue/" + f.queue()), ReplyTo: []byte(replyTo), Priority: mq.NoPriority}
	must.Succeed(t, conn.Fill(ctx, slices.Values([]mq.Outgoing{{Header: header, Kind: mq.Text, Body: []byte("echo")}})))
	must.Succeed(t, conn.Commit(ctx))
	if report := server.succeeds(); report.Components["out"].RowsOut != 1 {
		t.Fatal(report.Components["out"].LastReject)
	}
	select {
	case reply := <-replies:
		equal(t, []string{string(reply.Body)}, []string{"echo"})
		must.Succeed(t, subscription.Ack(ctx, []mq.Incoming{reply}))
	case <-ctx.Done():
		t.Fatal("no reply came")
	}
	must.Succeed(t, conn.Disconnect(ctx))
}

func TestASessionGetsRepliesOnATemporaryQueue(t *testing.T) { overBoth(t, getsReplies) }
