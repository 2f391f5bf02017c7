package jvm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/unbottle/unbottle/internal/testenv/dirlock"
)

const copyDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

// Classpath returns a value for java -cp that holds the runtime dependencies of
// a POM. Maven runs only the first time that this user resolves this POM.
// Several processes may call it at once.
func Classpath(ctx context.Context, pom []byte) (string, error) {
	return classpath(ctx, pom, func() {})
}

// Prefetch fetches the servers' jars if they are not cached, saying so on out,
// so that a server's first start need not.
func Prefetch(ctx context.Context, out io.Writer) error {
	announce := sync.OnceFunc(func() { fmt.Fprintln(out, "Fetching Kafka and ZooKeeper with Maven. This happens once.") })
	for _, pom := range [][]byte{kafkaPOM, zooKeeperPOM} {
		if _, err := classpath(ctx, pom, announce); err != nil {
			return err
		}
	}
	return nil
}

func classpath(ctx context.Context, pom []byte, beforeFetch func()) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for jars: %w: set HOME", err)
	}
	digest := sha256.Sum256(pom)
	dir := filepath.Join(cache, "unbottle", "jars", fmt.Sprintf("%x", digest[:8]))
	if !exists(dir) {
		beforeFetch()
		if err := resolve(ctx, pom, dir); err != nil {
			return "", fmt.Errorf("fetch jars: %w", err)
		}
	}
	return filepath.Join(dir, "*"), nil
}

// resolve makes dir appear whole or not at all.
func resolve(ctx context.Context, pom []byte, dir string) error {
	cache := filepath.Dir(dir)
	// One lock for all POMs, since Maven does not guard its own repository.
	lock, err := dirlock.Take(cache)
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(dir) {
		return nil
	}

	project, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(project)
	if err := os.WriteFile(filepath.Join(project, "pom.xml"), pom, 0o644); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", copyDependencies, "-DincludeScope=runtime", "-DoutputDirectory=lib")
	mvn.Dir = project
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("mvn: %w: Maven must be installed (`make deps`) and able to reach its repository\n%s", err, out)
	}
	return os.Rename(filepath.Join(project, "lib"), dir)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
