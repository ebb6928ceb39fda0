# The steps that the .deb and the .rpm share. Each of their scripts starts with this file.
set -e

drop_ins=/etc/systemd/system/salt-master.service.d
rules=/etc/logrotate.d

has_systemd() { [ -d /run/systemd/system ]; }
is_swapped_in() { [ -e $drop_ins/zz-brine.conf ]; }

# A file that the site has put in a link's place stays.
unlink_log_rules() {
  for log in master audit; do [ ! -L $rules/brine-$log ] || rm $rules/brine-$log; done
}

is_rotated() (
  patterns=$(find -L $rules -type f ! -name '*.dpkg-*' ! -name '*.rpm*' ! -name '*~' \
    -exec sed -n 's/["{[:space:]]/ /g; /^ *\//p' {} +)
  set -f
  for pattern in $patterns; do
    case $1 in $pattern) return 0 ;; esac
  done
  return 1
)

# logrotate fails on a log that two rules name. Salt's package has one for the master's log, and a site may have one
# for the whole folder. So each of Brine's is linked in only while no other rule matches its log.
share_log_rotation() {
  unlink_log_rules
  [ -d $rules ] || return 0
  for log in master audit; do
    rule=/opt/brine/conf/$log.logrotate
    if [ -e $rule ] && [ ! -e $rules/brine-$log ] && ! is_rotated /var/log/salt/$log; then
      ln -s $rule $rules/brine-$log
    fi
  done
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
  unlink_log_rules
  # No package owns Python's compiled files, which would keep /opt/brine in place.
  find /opt/brine/python -name __pycache__ -prune -exec rm -r {} +
}

after_removal() {
  if has_systemd; then systemctl daemon-reload; fi
}
