package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is far more than any flag's value or certificate needs.
const maxFileBytes = 16 << 20

// readTextFile returns a small file's text, as UTF-8 and with no byte order mark.
func readTextFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFileBytes:
		return nil, fmt.Errorf("%s is larger than %s: check the path", path, formatBytes(maxFileBytes))
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s is not text: check the path, or save the file as UTF-8", path)
	}
	return text, nil
}

// readValueFile returns a flag's value from a file, without its last line breaks.
func readValueFile(path string) (string, error) {
	text, err := readTextFile(path)
	return strings.TrimRight(string(text), "\r\n"), err
}
