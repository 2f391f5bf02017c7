package secure

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// authority is a folder with ca.pem, and for each name that it has certified a
// NAME.pem that holds the key and the certificate.
type authority struct {
	dir   string
	roots *x509.CertPool
}

func newAuthority(t *testing.T, names ...string) authority {
	a := authority{t.TempDir(), x509.NewCertPool()}
	var root *x509.Certificate
	var rootKey *ecdsa.PrivateKey
	for _, name := range append([]string{"ca"}, names...) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		require.NoError(t, err)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
			IsCA: root == nil, BasicConstraintsValid: true,
		}
		if template.IsCA {
			root, rootKey = template, key
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, root, key.Public(), rootKey)
		require.NoError(t, err)
		content := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
		if template.IsCA {
			a.roots.AppendCertsFromPEM(content)
		} else {
			encoded, err := x509.MarshalPKCS8PrivateKey(key)
			require.NoError(t, err)
			content = append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), content...)
		}
		require.NoError(t, os.WriteFile(a.file(name), content, 0o600))
	}
	return a
}

func (a authority) file(name string) string { return filepath.Join(a.dir, name+".pem") }

// config trusts the authority, and presents a name's certificate.
func (a authority) config(t *testing.T, name string) *tls.Config {
	pair, err := tls.LoadX509KeyPair(a.file(name), a.file(name))
	require.NoError(t, err)
	return &tls.Config{RootCAs: a.roots, Certificates: []tls.Certificate{pair}}
}

// flags is config for the command line.
func (a authority) flags(service, name string) string {
	return " --" + service + "-ca " + a.file("ca") + " --" + service + "-cert " + a.file(name) + " --" + service + "-key " + a.file(name)
}
