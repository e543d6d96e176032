package export

import (
	"bytes"
	"go/ast"
	"go/constant"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway/sensor"
	"github.com/tarn/tarn/internal/test/must"
)

func TestGoSourceCompilesToTheBlob(t *testing.T) {
	var blob []byte
	for i := range 300 {
		blob = append(blob, byte(i))
	}
	source, files := must.Get(GoSource("keys", blob)), token.NewFileSet()
	if !bytes.Equal(must.Get(format.Source(source)), source) {
		t.Error("gofmt would change it")
	}
	pkg := must.Get(new(types.Config).Check("keys", files, []*ast.File{must.Get(parser.ParseFile(files, "", source, 0))}, nil))
	if got := constant.StringVal(pkg.Scope().Lookup("Provision").(*types.Const).Val()); got != string(blob) {
		t.Errorf("got %x", got)
	}
}

func TestBlobKeepsAKeysExpiryAndNotItsStamp(t *testing.T) {
	p := must.Get(sensor.ParseProvision(must.Get(os.ReadFile("../../../../gateway/sensor/testdata/v1.provision"))))
	file := must.Get(abe.ParseKeyFile(p.Public, covercrypt.Scheme()))
	file.Expires = time.Now().Add(time.Hour)
	want := must.Get(file.MarshalBinary())
	file.Records = make([]byte, 450)
	d := Device{
		Key: must.Get(cred.ParseKey(p.Key)), Trust: must.Get(cred.NewSet(must.Get(cred.Parse(p.Gateway)))),
		Public: must.Get(file.MarshalBinary()), Policy: must.Get(policy.Parse(p.Policy)),
	}
	d.PublicKey = must.Get(abe.ParsePublicKey(d.Public, covercrypt.Scheme()))
	if got := must.Get(sensor.ParseProvision(must.Get(d.Blob()))).Public; !bytes.Equal(got, want) {
		t.Errorf("the device gets another file, of %d bytes and not %d", len(got), len(want))
	}
}
