package componenttest

import (
	"io"
	"net"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBrokenPromisesAreFound(t *testing.T) {
	strict, repeats, lossy := promise{rows: 4}, promise{rows: 4, repeats: true}, promise{rows: 4, mayLose: true}
	for _, c := range []struct {
		promise
		got  []int64
		want string
	}{
		{strict, []int64{0, 1, 2, 3}, ""},
		{repeats, []int64{0, 1, 2, 1, 2, 3}, ""},
		{lossy, []int64{0, 2}, ""},
		{strict, []int64{0, 1, 1, 2, 3}, "twice"},
		{repeats, []int64{0, 2, 3}, "row 1 was lost"},
		{repeats, []int64{0, 1}, "rows 2 to 3 were lost"},
		{repeats, []int64{0, 2, 1, 2, 3}, "out of order"},
		{lossy, []int64{3, 1}, "out of order"},
		{lossy, []int64{4}, "never sent"},
	} {
		if err := c.check(c.got); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestProxyCutsAtTheByte(t *testing.T) {
	server, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	proxy := NewProxy(t, server.Addr().String())
	sprung := proxy.CutAfter(ToServer, 3)
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", proxy.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Write([]byte("abcdef")); err != nil {
		t.Fatal(err)
	}
	accepted, err := server.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	<-sprung
	if got, _ := io.ReadAll(accepted); string(got) != "abc" {
		t.Fatalf("the server got %q", got)
	}
}
