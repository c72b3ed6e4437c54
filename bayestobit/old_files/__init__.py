"""What only the files of earlier releases need. No other folder tells formats apart."""
