Name:           weir
Version:        0.1.0
Release:        1%{?dist}
Summary:        Durable data streaming over RDMA
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
Source1:        %{name}.sysusers

# The wire and disk formats are little-endian, and sizes take 128-bit arithmetic.
ExcludeArch:    s390x %{ix86} %{arm}

BuildRequires:  cmake >= 3.20
BuildRequires:  gawk
BuildRequires:  gcc >= 8
BuildRequires:  make
BuildRequires:  glibc-devel >= 2.32
BuildRequires:  kernel-headers >= 5.14
BuildRequires:  libev-devel >= 4.03
BuildRequires:  liburing-devel >= 2.1
BuildRequires:  pkgconfig(hiredis)
BuildRequires:  pkgconfig(hwloc) >= 2.1
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libarchive) >= 3.3
BuildRequires:  pkgconfig(libconfig) >= 1.5
BuildRequires:  pkgconfig(libcrypto) >= 3.0
BuildRequires:  pkgconfig(libcurl) >= 7.68
BuildRequires:  pkgconfig(libfabric) >= 1.11
BuildRequires:  pkgconfig(libibverbs) >= 1.11
BuildRequires:  pkgconfig(libisal) >= 2.17
BuildRequires:  pkgconfig(librdmacm) >= 1.3
# tls loads libssl at run time. The package of libcrypto, which all parts require, has it too.
BuildRequires:  pkgconfig(libssl) >= 3.0
BuildRequires:  pkgconfig(libsystemd) >= 209
BuildRequires:  pkgconfig(libzmq) >= 4.3.3
BuildRequires:  pkgconfig(yaml-0.1) >= 0.1
BuildRequires:  python3-devel >= 3.9
BuildRequires:  systemd-rpm-macros
# A cluster loads libcurl at run time.
Requires:       libcurl.so.4()(64bit)
Recommends:     rdma-core
Suggests:       etcd
%{?sysusers_requires_compat}

%description
Weir streams data over RDMA from a sender, through a broker that makes it
durable, to any number of receivers. This package has the three daemons and
their systemd units, and the tools that check, measure and watch them.

%package ofi
Summary:        The libfabric transport for Weir
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description ofi
This module lets Weir run on the networks that libfabric reaches.

%package -n python3-%{name}
Summary:        The Python package for Weir
Recommends:     python3-numpy

%description -n python3-%{name}
With this package a Python program sends and receives Weir's streams, as
bytes or as NumPy arrays, with no copy.

%package libs
Summary:        The library with which programs use Weir

%description libs
With this library, a program sends and receives streams of messages through a
Weir broker, with no copy.

%package devel
Summary:        Development files for Weir's library
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
This package has the header, the manual pages and the build files that it
takes to write a program that uses Weir.

%prep
%autosetup

%build
%cmake -DCMAKE_INSTALL_SYSCONFDIR=%{_sysconfdir} -DCMAKE_INSTALL_LIBDIR=%{_lib} \
    -DWEIR_UNIT_DIR=%{_unitdir} -DWEIR_PYTHON_DIR=%{python3_sitearch}
%cmake_build

%install
%cmake_install
install -d %{buildroot}%{_sharedstatedir}/%{name}

%check
export WEIR_RUNTIME_DIR="$PWD/check"
%{buildroot}%{_bindir}/weir run -s pipeline.network_protocol=shm \
    -s pipeline.total_data_bytes=16MiB -s broker.log_dir="$WEIR_RUNTIME_DIR"

%pre
%sysusers_create_compat %{SOURCE1}

%post
%systemd_post brokerd.service weir-agent.service

%preun
if [ "$1" -eq 0 ]; then
    systemctl stop 'srcd@*.service' 'sinkd@*.service' 2>/dev/null || :
    systemctl --no-reload disable srcd@.service sinkd@.service 2>/dev/null || :
fi
%systemd_preun brokerd.service weir-agent.service

%postun
# No sender is restarted on an upgrade, since its pipe could not be read again.
%systemd_postun_with_restart brokerd.service weir-agent.service

%ldconfig_scriptlets libs

%files
%license LICENSE
%doc %{_docdir}/%{name}
%{_bindir}/brokerd
%{_bindir}/rdma-stat
%{_bindir}/sinkd
%{_bindir}/srcd
%{_bindir}/weir
%{_datadir}/%{name}
%dir %{_datadir}/bash-completion
%dir %{_datadir}/bash-completion/completions
%{_datadir}/bash-completion/completions/*
%{_mandir}/man1/rdma-stat.1*
%{_mandir}/man1/weir.1*
%{_mandir}/man5/weir.conf.5*
%{_mandir}/man8/brokerd.8*
%{_mandir}/man8/sinkd.8*
%{_mandir}/man8/srcd.8*
%{_unitdir}/brokerd.service
%{_unitdir}/sinkd@.service
%{_unitdir}/srcd@.service
%{_unitdir}/weir-agent.service
%{_sysusersdir}/%{name}.conf
%{_tmpfilesdir}/%{name}.conf
%dir %{_sysconfdir}/%{name}
%config(noreplace) %{_sysconfdir}/%{name}/%{name}.conf
# The logs in it are not the package's, so removal leaves them.
%dir %attr(0750,weir,weir) %{_sharedstatedir}/%{name}
%ghost %dir %attr(0750,weir,weir) /run/%{name}

%files ofi
%doc docs/libfabric.md
%{_libdir}/%{name}

%files -n python3-%{name}
%license LICENSE
%doc docs/python.md
%{python3_sitearch}/%{name}

%files libs
%license LICENSE
%doc docs/library.md
%{_libdir}/libweir.so.0*

%files devel
%{_includedir}/weir.h
%{_libdir}/cmake/%{name}
%{_libdir}/libweir.so
%{_libdir}/pkgconfig/%{name}.pc
%{_mandir}/man3/libweir.3*
%{_mandir}/man3/weir_*.3*

%changelog
* Fri Dec 25 2026 The Weir maintainers <maintainers@weir.example> - 0.1.0-1
- First package
