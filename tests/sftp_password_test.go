package tests

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
)

// serveSFTP stands in for OpenSSH, which takes passwords only for the machine's own accounts.
func serveSFTP(t *testing.T, config *ssh.ServerConfig, home string) (address string) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	serveSession := func(wire net.Conn) {
		defer wire.Close()
		_, channels, requests, err := ssh.NewServerConn(wire, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for offered := range channels {
			channel, asked, err := offered.Accept()
			if err != nil {
				return
			}
			if subsystem := <-asked; subsystem != nil && subsystem.Reply(true, nil) == nil {
				_ = must.Get(sftp.NewServer(channel, sftp.WithServerWorkingDirectory(home))).Serve() // until the client hangs up
			}
		}
	}
	go func() {
		for wire, err := listener.Accept(); err == nil; wire, err = listener.Accept() {
			go serveSession(wire)
		}
	}()
	return listener.Addr().String()
}

func TestSFTPPasswords(t *testing.T) {
	t.Parallel()
	hostKey := must.Get(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	var password atomic.Value
	check := func(user ssh.ConnMetadata, given []byte) (*ssh.Permissions, error) {
		if user.User() != "ann" || string(given) != password.Load() {
			return nil, errors.New("wrong password")
		}
		return new(ssh.Permissions), nil
	}
	prompt := func(user ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		answers, _ := ask("", "", []string{"Password: "}, []bool{false}) // no answer is a wrong one
		return check(user, []byte(strings.Join(answers, "")))
	}
	for _, config := range []*ssh.ServerConfig{{PasswordCallback: check}, {KeyboardInteractiveCallback: prompt}} {
		config.AddHostKey(hostKey)
		w, home := newWorkspace(t), newWorkspace(t)
		proxy := componenttest.NewProxy(t, serveSFTP(t, config, home.dir))
		w.write("known_hosts", strings.Replace("["+proxy.Addr(), ":", "]:", 1)+" "+string(ssh.MarshalAuthorizedKey(hostKey.PublicKey())))
		job := w.write("job.yaml", fmt.Sprintf(`
name: passwords
connections: {far: {type: sftp, url: "sftp://%s", username: ann, password: "${file:password}", known_hosts: known_hosts}}
components:
  in: {type: file_input, connection: far, path: "sftp://127.0.0.1/~/*.csv", watch: true, poll: 20ms, settle: 0s, schema: {id: long}}
  out: {type: file_output, from: in, path: out.csv}`, proxy.Addr()))
		w.write("out.csv", "id\n")
		password.Store("first-canary")
		w.write("password", "wrong-canary")
		if got := w.run(job).expect(1, "logging in to", "as ann"); strings.Contains(got.stderr, "canary") {
			t.Errorf("the run printed %s", got.stderr)
		}
		w.write("password", "first-canary")
		home.write("a.csv", "id\n1\n")
		run := w.start(job)
		must.Await(t, "the first file", func() bool { return w.read("out.csv") == "id\n1\n" })
		w.write("password", "second-canary")
		password.Store("second-canary")
		proxy.Cut()
		must.Succeed(t, syscall.Rename(home.write("next", "id\n2\n"), home.path("b.csv")))
		must.Await(t, "the second file", func() bool { return w.read("out.csv") == "id\n1\n2\n" })
		run.signal(syscall.SIGTERM).expect(0)
	}
}
