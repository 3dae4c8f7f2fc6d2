package mtls

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

var errUnknownAuthority = errors.New("unknown authority")

// trust decides which peers are let in.
type trust struct {
	dated pools
	// undated has the same CAs, made valid at any time.
	undated     pools
	revocations *revocations
}

type pools struct{ roots, intermediates *x509.CertPool }

func newPools() pools { return pools{x509.NewCertPool(), x509.NewCertPool()} }

// chains returns every way from a peer's certificate to a root. It takes the certificates as the peer sent them.
func (p pools) chains(sent []*x509.Certificate, usage x509.ExtKeyUsage) ([][]*x509.Certificate, error) {
	intermediates := p.intermediates.Clone()
	for _, certificate := range sent[1:] {
		intermediates.AddCert(certificate)
	}
	chains, err := sent[0].Verify(x509.VerifyOptions{
		Roots: p.roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return nil, explain(err, sent[0], usage)
	}
	return chains, nil
}

// withoutDates returns a copy that is valid at any time, because x509 has no option to ignore dates.
func withoutDates(certificate *x509.Certificate) *x509.Certificate {
	undated := *certificate
	undated.NotBefore, undated.NotAfter = time.Time{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	return &undated
}

// withNewLists returns a copy that also has the revocation lists that can be read from the files. They replace what
// an earlier call took from the same file, but no list of the last good set, so no revocation in that set is lost.
func (t *trust) withNewLists(files []*file) *trust {
	next := *t
	next.revocations = &revocations{lists: slices.Clone(t.revocations.lists)}
	for _, f := range files {
		lists, err := f.revocationLists()
		if err != nil {
			continue
		}
		for _, list := range lists {
			list.provisional = true
		}
		next.revocations.lists = append(slices.DeleteFunc(next.revocations.lists, func(l *revocationList) bool {
			return l.provisional && l.file == f
		}), lists...)
	}
	return &next
}

func parseTrust(caFiles, crlFiles []*file) (*trust, error) {
	authorities, err := parseAuthorities(caFiles)
	if err != nil {
		return nil, err
	}
	t := &trust{dated: newPools(), undated: newPools()}
	for _, ca := range authorities {
		// A chain ends at its first root, so an intermediate that passed for one could never be revoked.
		if !isSelfIssued(ca) && slices.ContainsFunc(authorities, func(parent *x509.Certificate) bool {
			return bytes.Equal(ca.RawIssuer, parent.RawSubject) && ca.CheckSignatureFrom(parent) == nil
		}) {
			t.dated.intermediates.AddCert(ca)
			t.undated.intermediates.AddCert(withoutDates(ca))
		} else {
			t.dated.roots.AddCert(ca)
			t.undated.roots.AddCert(withoutDates(ca))
		}
	}
	t.revocations, err = parseRevocations(crlFiles, authorities)
	return t, err
}

// parseAuthorities needs only one CA that is in date, so that an expired CA may stay beside its successor.
func parseAuthorities(files []*file) (authorities []*x509.Certificate, err error) {
	for _, f := range files {
		certificates, err := f.certificates()
		if err != nil {
			return nil, f.wrapError(err)
		}
		authorities = append(authorities, certificates...)
	}
	if !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return checkDates(ca) == nil }) {
		return nil, files[0].wrapError(fmt.Errorf("no CA is in date: %w", checkDates(authorities[0])))
	}
	return authorities, nil
}

func isSelfIssued(certificate *x509.Certificate) bool {
	return bytes.Equal(certificate.RawSubject, certificate.RawIssuer)
}

// verify takes the certificates as a peer sent them, its own first.
func (t *trust) verify(sent []*x509.Certificate, usage x509.ExtKeyUsage) error {
	if err := checkDates(sent[0]); err != nil {
		return err
	}
	chains, err := t.dated.chains(sent, usage)
	if err != nil {
		return err
	}
	return checkAny(chains, t.revocations.check)
}

// withdrawn refuses a peer that was let in earlier, if it is now revoked or its CA is gone. It ignores dates and
// missing lists, so that a late renewal does not break up a running job.
func (t *trust) withdrawn(sent []*x509.Certificate) error {
	undated := make([]*x509.Certificate, len(sent))
	for i, certificate := range sent {
		undated[i] = withoutDates(certificate)
	}
	chains, err := t.undated.chains(undated, x509.ExtKeyUsageAny)
	if err != nil {
		return err
	}
	return checkAny(chains, t.revocations.checkSerials)
}

// checkAny returns nil if any chain passes the check, and otherwise the first chain's error.
func checkAny(chains [][]*x509.Certificate, check func([]*x509.Certificate) error) error {
	var refusal error
	for _, chain := range chains {
		err := check(chain)
		if err == nil {
			return nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return refusal
}

func explain(err error, leaf *x509.Certificate, usage x509.ExtKeyUsage) error {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		// Its text may add why a CA of that name would not do.
		return fmt.Errorf("%s is from the %w %.200q: %w", describe(leaf), errUnknownAuthority, leaf.Issuer, err)
	}
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case ok && invalid.Reason == x509.Expired:
		return fmt.Errorf("%s: its CA %w", describe(leaf), cmp.Or(checkDates(invalid.Cert), err))
	case ok && invalid.Reason == x509.IncompatibleUsage:
		return fmt.Errorf("%s lacks the extended key usage %s", describe(leaf), usage)
	}
	return fmt.Errorf("%s: %w", describe(leaf), err)
}
