package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/jobrun/jobrun/internal/must"
)

// The access key of a MinIO server, and its secret.
const (
	MinIOKey    = "testkey"
	MinIOSecret = "minio-canary"
)

// MinIO is an object store with the bucket lake.
type MinIO struct {
	Address string
	*minio.Core
}

// StartMinIO starts a server that ends with the test.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	program, dir := Require(t, "minio", "minio-server"), t.TempDir()
	address := fmt.Sprintf("127.0.0.1:%d", FreePort(t))
	t.Cleanup(startLeashed(t, dir, "API: ", "env", "HOME="+dir, "MINIO_ROOT_USER="+MinIOKey, "MINIO_ROOT_PASSWORD="+MinIOSecret,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off", program, "server", "--address", address, "data").kill)
	client, err := minio.NewCore(address, &minio.Options{Creds: credentials.NewStaticV4(MinIOKey, MinIOSecret, "")})
	must.Succeed(t, err)
	must.Succeed(t, client.MakeBucket(context.Background(), "lake", minio.MakeBucketOptions{}))
	return &MinIO{address, client}
}

// SSH is an OpenSSH server that offers only SFTP. It has two host keys, as most servers do.
type SSH struct {
	Address, User string
	// Home is the folder in which the user starts, Key the user's private key, and HostKey one line of known_hosts without its host.
	Home, Key, HostKey string
}

// StartSSH starts a server that ends with the test.
func StartSSH(t testing.TB) *SSH {
	t.Helper()
	program, dir := Require(t, "/usr/sbin/sshd", "openssh-server"), t.TempDir()
	for name, kind := range map[string]string{"host_a": "ed25519", "host_b": "ecdsa", "user": "ed25519"} {
		must.Succeed(t, exec.CommandContext(t.Context(), "ssh-keygen", "-q", "-N", "", "-t", kind, "-f", filepath.Join(dir, name)).Run())
	}
	if os.Geteuid() == 0 {
		must.Succeed(t, os.MkdirAll("/run/sshd", 0o755))
	}
	s := &SSH{
		Address: fmt.Sprintf("127.0.0.1:%d", FreePort(t)), User: must.Get(user.Current()).Username,
		Home: t.TempDir(), Key: filepath.Join(dir, "user"), HostKey: string(must.Get(os.ReadFile(filepath.Join(dir, "host_a.pub")))),
	}
	config := filepath.Join(dir, "sshd_config")
	must.Succeed(t, os.WriteFile(config, fmt.Appendf(nil, `ListenAddress %s
HostKey %[2]s/host_a
HostKey %[2]s/host_b
AuthorizedKeysFile %[2]s/user.pub
AuthenticationMethods publickey
StrictModes no
UsePAM yes
PidFile none
DisableForwarding yes
Subsystem sftp internal-sftp
ForceCommand internal-sftp -d %s
`, s.Address, dir, s.Home), 0o600))
	t.Cleanup(startLeashed(t, dir, "Server listening", program, "-D", "-e", "-f", config).kill)
	return s
}
