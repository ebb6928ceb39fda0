# The steps that the .deb and the .rpm share. Each of their scripts starts with this file.
set -e

drop_ins=/etc/systemd/system/salt-master.service.d
log_rule=/etc/logrotate.d/brine-master

has_systemd() { [ -d /run/systemd/system ]; }
is_swapped_in() { [ -e $drop_ins/zz-brine.conf ]; }

# Salt's package has a rule for the master's log, and logrotate fails on a log that two rules name.
# So Brine's is linked in only while no other rule matches that log.
share_log_rotation() {
  rm -f $log_rule
  [ -e /opt/brine/conf/master.logrotate ] || return 0
  patterns=$(find -L /etc/logrotate.d -type f ! -name '*.dpkg-*' ! -name '*.rpm*' ! -name '*~' \
    -exec sed -n 's/["{]/ /g; /^ *\//p' {} +)
  set -f
  for pattern in $patterns; do
    case /var/log/salt/master in $pattern) return 0 ;; esac
  done
  ln -s /opt/brine/conf/master.logrotate $log_rule
}

# Restarts Brine where it runs. It never starts a master, and never touches Salt's.
after_upgrade() {
  /usr/bin/brine-master swap refresh
  has_systemd || return 0
  systemctl daemon-reload
  unit=brine-master.service
  if is_swapped_in && ! systemctl is-active --quiet $unit; then unit=salt-master.service; fi
  systemctl try-restart $unit || echo "Brine did not restart. See: brine-master check; journalctl -u $unit" >&2
}

# A minion that stays silent is reported, and does not stop the removal.
put_salt_back() {
  if ! has_systemd; then
    rm -f $drop_ins/00-brine.conf $drop_ins/zz-brine.conf /etc/systemd/system/*.wants/brine-master.service
    return 0
  fi
  if is_swapped_in; then /usr/bin/brine-master swap out || ! is_swapped_in; fi

  was_active=$(systemctl is-active brine-master.service) || true
  was_enabled=$(systemctl is-enabled brine-master.service) || true
  systemctl stop brine-master.service || true
  [ "$was_enabled" != enabled ] || systemctl disable --quiet brine-master.service
  [ "$(systemctl show --property=LoadState --value salt-master.service)" = loaded ] || return 0
  [ "$was_enabled" != enabled ] || systemctl enable --quiet salt-master.service
  [ "$was_active" != active ] || systemctl start salt-master.service || true
}

before_removal() {
  put_salt_back
  rm -f $log_rule
  # No package owns Python's compiled files, which would keep /opt/brine in place.
  find /opt/brine/python -name __pycache__ -prune -exec rm -r {} +
}

after_removal() {
  if has_systemd; then systemctl daemon-reload; fi
}
