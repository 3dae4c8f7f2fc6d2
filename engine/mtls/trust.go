package mtls

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

var errUnknownAuthority = errors.New("unknown authority")

// trust decides which peers are let in.
type trust struct {
	roots, intermediates *x509.CertPool
	revocations          *revocations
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
	t := &trust{roots: x509.NewCertPool(), intermediates: x509.NewCertPool()}
	for _, ca := range authorities {
		// A chain ends at its first root, so an intermediate that passed for one could never be revoked.
		if !isSelfIssued(ca) && slices.ContainsFunc(authorities, func(parent *x509.Certificate) bool {
			return bytes.Equal(ca.RawIssuer, parent.RawSubject) && ca.CheckSignatureFrom(parent) == nil
		}) {
			t.intermediates.AddCert(ca)
		} else {
			t.roots.AddCert(ca)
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
	intermediates := t.intermediates.Clone()
	for _, certificate := range sent[1:] {
		intermediates.AddCert(certificate)
	}
	chains, err := sent[0].Verify(x509.VerifyOptions{
		Roots: t.roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return explain(err, sent[0], usage)
	}
	var refusal error
	for _, chain := range chains {
		err := t.revocations.check(chain)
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
