// Package dirlock lets test processes take turns at filling a cache.
package dirlock

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// Take makes a folder, and waits until no other process has it. Close gives it up.
func Take(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		lock.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return lock, nil
}
