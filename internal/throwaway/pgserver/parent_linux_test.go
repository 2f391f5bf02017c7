package pgserver_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

func TestServerDiesWithItsParent(t *testing.T) {
	testenv.NeedsServer(t)
	const asParent = "PGSERVER_TEST_PARENT"
	if os.Getenv(asParent) != "" {
		server := start(t, pgserver.Options{})
		fmt.Printf("%d %q\n", server.Port, server.Dir)
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed
		return
	}

	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"=1")
	_, inErr := parent.StdinPipe()
	stdout, outErr := parent.StdoutPipe()
	if err := errors.Join(inErr, outErr, parent.Start()); err != nil {
		t.Fatal(err)
	}
	var port int
	var dir string
	if _, err := fmt.Fscanf(stdout, "%d %q", &port, &dir); err != nil {
		t.Fatalf("the parent started no server: %v", err)
	}
	defer os.RemoveAll(dir)
	if daemon.CheckFree(port) == nil {
		t.Errorf("nothing listens on port %d", port)
	}

	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait() // It reports the kill.
	testenv.Eventually(t, 30*time.Second, "the server to exit", func() bool { return daemon.CheckFree(port) == nil })
}
