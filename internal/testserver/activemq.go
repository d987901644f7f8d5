package testserver

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"text/template"
)

// The logins and store password of every ActiveMQ. It also lets in clients that give no login.
const (
	ActiveMQUser     = "app"
	ActiveMQPassword = `s3cret:\c\\>#`
	// ActiveMQGuest has the same password, and may use only queues under "open.".
	ActiveMQGuest         = "guest"
	ActiveMQStorePassword = "changeit"
	// ActiveMQLimit is the size of the largest body that LimitedAddr takes.
	ActiveMQLimit = 64 << 10
)

// ActiveMQClassPath has the broker and its Java client, from Debian's activemq package.
const ActiveMQClassPath = "/usr/share/java/slf4j-simple.jar:/usr/share/activemq/lib/*:/usr/share/activemq/lib/optional/*"

//go:embed activemq.xml
var activeMQConfig string

// ActiveMQOptions choose what an ActiveMQ offers. The zero value starts fastest.
type ActiveMQOptions struct {
	// TLS adds TLSAddr, and the stores that a client needs for it.
	TLS bool
	// FullSpeed turns on the JVM's optimising compiler, for benchmarks.
	FullSpeed bool
	// Version6 takes ActiveMQ 6 in place of Debian's 5, from the folder $JOBRUN_TEST_ACTIVEMQ6 or where .ci/run puts it.
	Version6 bool
}

// ActiveMQ is an ActiveMQ Classic broker on loopback, which stores messages on disk.
// Queues under "tiny." hold 64 KiB, and then make their senders wait.
type ActiveMQ struct {
	// Addr is the STOMP port as host:port, and URL the same for a job file.
	Addr, URL string
	// LimitedAddr is a STOMP port that refuses bodies over ActiveMQLimit.
	LimitedAddr string
	// OpenWireAddr and OpenWireURL are the Java clients' port. The other two are like LimitedAddr and TLSAddr.
	OpenWireAddr, OpenWireURL, LimitedOpenWireURL, TLSOpenWireURL string
	// ClassPath has the broker and its Java client.
	ClassPath string
	// TLSAddr is a STOMP port that wants the certificate in Keystore (JKS). Truststore (PKCS12) has its own.
	TLSAddr, Keystore, Truststore string

	options ActiveMQOptions
	dir     string
	process *leashed
}

// StartActiveMQ starts a broker for one test. That takes seconds, so prefer [SharedActiveMQ].
func StartActiveMQ(t testing.TB, options ActiveMQOptions) *ActiveMQ {
	t.Helper()
	mq := newActiveMQ(t, options)
	t.Cleanup(mq.remove)
	mq.Start(t)
	return mq
}

var sharedActiveMQ struct {
	sync.Mutex
	mq *ActiveMQ
}

// SharedActiveMQ returns the one broker of this test binary, started with the first caller's
// options. Tests keep apart by their queue names. TestMain calls [StopSharedActiveMQ].
func SharedActiveMQ(t testing.TB, options ActiveMQOptions) *ActiveMQ {
	t.Helper()
	sharedActiveMQ.Lock()
	defer sharedActiveMQ.Unlock()
	if sharedActiveMQ.mq == nil {
		sharedActiveMQ.mq = newActiveMQ(t, options)
	}
	sharedActiveMQ.mq.Start(t)
	return sharedActiveMQ.mq
}

// StopSharedActiveMQ ends the shared broker, if there is one, and deletes its files.
func StopSharedActiveMQ() {
	if sharedActiveMQ.mq != nil {
		sharedActiveMQ.mq.remove()
	}
}

func newActiveMQ(t testing.TB, options ActiveMQOptions) *ActiveMQ {
	t.Helper()
	classPath := ActiveMQClassPath
	if options.Version6 {
		classPath = mavenJars(t, "activemq6", "activemq-stomp.jar")
	} else {
		Require(t, "/usr/share/activemq/lib/activemq-stomp.jar", "Debian's activemq package")
	}
	Require(t, "java", "Debian's default-jdk-headless package")
	dir, err := os.MkdirTemp("", "activemq") //nolint:usetesting // a shared broker outlives its first test
	if err != nil {
		t.Fatal(err)
	}
	address := func() string { return fmt.Sprintf("127.0.0.1:%d", FreePort(t)) }
	mq := &ActiveMQ{Addr: address(), LimitedAddr: address(), OpenWireAddr: address(), ClassPath: classPath, options: options, dir: dir}
	mq.URL, mq.OpenWireURL, mq.LimitedOpenWireURL = "stomp://"+mq.Addr, "tcp://"+mq.OpenWireAddr, "tcp://"+address()
	if options.TLS {
		mq.TLSAddr, mq.TLSOpenWireURL = address(), "ssl://"+address()
		mq.makeStores(t)
	}
	var config strings.Builder
	err = template.Must(template.New("").Parse(activeMQConfig)).Execute(&config, map[string]any{
		"MQ": mq, "User": ActiveMQUser, "Guest": ActiveMQGuest, "Password": ActiveMQPassword,
		"StorePassword": ActiveMQStorePassword, "Limit": ActiveMQLimit,
	})
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "broker.xml"), []byte(config.String()), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return mq
}

// mavenJars returns the class path of the jars that NAME.pom.xml lists.
func mavenJars(t testing.TB, name, sample string) string {
	t.Helper()
	cache, _ := os.UserCacheDir() // without one, the jars are missing
	jars := cmp.Or(os.Getenv("JOBRUN_TEST_"+strings.ToUpper(name)), filepath.Join(cache, "jobrun-ci", name))
	Require(t, filepath.Join(jars, sample), "the jars of internal/testserver/"+name+".pom.xml, as it describes")
	return filepath.Join(jars, "*")
}

// makeStores has Java's keytool write the stores, as a user's would be. The
// broker trusts the client by reading the client's own key store.
func (mq *ActiveMQ) makeStores(t testing.TB) {
	t.Helper()
	mq.Keystore, mq.Truststore = filepath.Join(mq.dir, "client.jks"), filepath.Join(mq.dir, "trust.p12")
	for _, arguments := range []string{
		"-genkeypair -keyalg EC -alias broker -dname CN=broker -ext SAN=ip:127.0.0.1 -keystore broker.p12",
		"-genkeypair -keyalg EC -alias client -dname CN=client -keystore client.jks -storetype JKS -keypass " + ActiveMQStorePassword,
		"-exportcert -alias broker -keystore broker.p12 -file broker.der",
		"-importcert -noprompt -alias broker -file broker.der -keystore trust.p12",
	} {
		keytool := exec.CommandContext(t.Context(), "keytool", strings.Fields(arguments+" -J-XX:TieredStopAtLevel=1 -storepass "+ActiveMQStorePassword)...)
		keytool.Dir = mq.dir
		if output, err := keytool.CombinedOutput(); err != nil {
			t.Fatalf("keytool %s: %v\n%s", arguments, err, output)
		}
	}
}

// Start starts the broker unless it is running, and waits until it is ready. It has the same ports and messages as before.
func (mq *ActiveMQ) Start(t testing.TB) {
	t.Helper()
	if mq.process != nil {
		return
	}
	command := []string{"java", "-Xmx1g"}
	if !mq.options.FullSpeed {
		command = append(command, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
	}
	_, openWirePort, _ := strings.Cut(mq.OpenWireAddr, ":")
	mq.process = startLeashed(t, mq.dir, ") started", append(command,
		// Without these two, the broker looks up its host name and opens a port on every interface.
		"-Dactivemq.idgenerator.hostname=localhost", "-Dactivemq.idgenerator.localport="+openWirePort,
		"-Djava.net.preferIPv4Stack=true", "-XX:-UsePerfData", "-Dactivemq.home=.", "-Dactivemq.base=.", "-cp", mq.ClassPath,
		"org.apache.activemq.console.command.ShellCommand", "start", "xbean:file:broker.xml?validate=false")...)
}

// Kill ends the broker as kill -9 does, and waits until it is gone.
func (mq *ActiveMQ) Kill() {
	if mq.process != nil {
		mq.process.kill()
		mq.process = nil
	}
}

// Restart is Kill followed by Start.
func (mq *ActiveMQ) Restart(t testing.TB) {
	t.Helper()
	mq.Kill()
	mq.Start(t)
}

func (mq *ActiveMQ) remove() {
	mq.Kill()
	_ = os.RemoveAll(mq.dir)
}
